"""The data set card, README.md: the metadata by which `datasets` loads a corpus, and a description of it.

The card holds names and numbers only. A path, a URL, a warning or a string setting could reveal a secret.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from corpusmill.corpus.inspection.stages import list_stages, list_steps
from corpusmill.corpus.manifest import CorpusFile, Manifest
from corpusmill.corpus.schemas.documents import FILE_PATTERN_BY_SPLIT, get_file_split
from corpusmill.corpus.storage.directories import Directory

CARD = "README.md"
_DEFAULT_CONFIG = "default"
_MAX_LANGUAGES = 8  # of each source
_MIN_LANGUAGE_FRACTION = 0.01  # of the documents, to be listed in the metadata
_SIGNED_CARD = re.compile(rb"(.*)<!-- corpusmill: ([0-9a-f]{64}) -->\n", re.DOTALL)

_USAGE = """\
# Text corpus

Built with corpusmill. `manifest.json` has the whole recipe and every file's checksum.

```python
from datasets import load_dataset

splits = load_dataset("DIRECTORY_OR_REPOSITORY")  # a source's name as the second argument loads only that source
```"""
_LIMITS = """\
## Known limits

- Every text remains its author's, under the terms of its source. This card grants no licence.
- Rules and models identify languages and select documents. Errors, bias and offensive text remain.
- Redaction, where a source has it, matches patterns. It misses names and postal addresses, among other personal data.
- A validation document shares no URL or MinHash band with a training document, but may share passages.
- Text from benchmarks may remain, unless a step above searched for those benchmarks.
- `load_dataset` gives every document once, without the weights.
- `verdicts/`, `statistics/` and `report.html` quote documents that were dropped."""


def write_dataset_card(directory: Directory, manifest: Manifest) -> bool:
    """Writes the card of the corpus in `directory`. Returns False, and writes nothing, if README.md is the user's.

    A card ends with the checksum of its content, so one that was edited counts as the user's.
    """
    existing = None if directory.get_size(CARD) is None else directory.read(CARD)
    if existing is None and CARD in directory.list_names():  # a directory, or a dangling link
        return False
    if existing is not None:
        match = _SIGNED_CARD.fullmatch(existing)
        if not match or hashlib.sha256(match[1]).hexdigest().encode() != match[2]:
            return False
    content = _render_card(directory, manifest).encode()
    card = content + f"<!-- corpusmill: {hashlib.sha256(content).hexdigest()} -->\n".encode()
    if card != existing:
        directory.write(CARD, card)
    return True


def _render_card(directory: Directory, manifest: Manifest) -> str:
    def read_schema(file: CorpusFile) -> pa.Schema:
        with directory.open(file.path) as stream:
            return pq.ParquetFile(stream, pre_buffer=False).schema_arrow

    files = manifest.files_under("documents")
    schemas = dict(zip(files, directory.map_concurrently(read_schema, files), strict=True))
    configs = [_create_config(_DEFAULT_CONFIG, schemas)]
    for name in manifest.sources:
        if source_schemas := {file: schemas[file] for file in manifest.files_under(f"documents/{name}")}:
            configs.append(_create_config(f"{name}+" if name == _DEFAULT_CONFIG else name, source_schemas))
    metadata = {"language": _list_languages(manifest), "tags": ["corpusmill"], "configs": configs}
    sections = [_USAGE, _describe_sources(manifest), _describe_steps(manifest), _describe_drops(manifest), _LIMITS]
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n\n" + "\n\n".join(filter(None, sections)) + "\n\n"


def _create_config(name: str, schemas: Mapping[CorpusFile, pa.Schema]) -> dict[str, Any]:
    """Returns the `datasets` configuration that loads the files of `schemas`. A column that a file lacks is null.

    If a column's type differs between files, only the columns that all files have alike are loaded.
    """
    distinct_schemas = list(dict.fromkeys(schemas.values()))
    types: dict[str, list[pa.DataType]] = {}
    for field in (field for schema in distinct_schemas for field in schema):
        types.setdefault(field.name, []).append(field.type)
    known_types = {column: {*seen_types} - {pa.null()} or {pa.null()} for column, seen_types in types.items()}
    columns = [column for column in types if len(known_types[column]) == 1]
    if has_conflict := len(columns) < len(types):
        columns = [column for column in columns if len(types[column]) == len(distinct_schemas)]
    data_files = []
    for split, pattern in FILE_PATTERN_BY_SPLIT.items():
        if sources := dict.fromkeys(file.source for file in schemas if get_file_split(file.path) == split):
            data_files.append({"split": split, "path": [f"documents/{source}/{pattern}" for source in sources]})
    digest = hashlib.sha256("".join(file.sha256 for file in schemas).encode()).hexdigest()[:16]
    return {
        "config_name": name,
        "description": f"Documents with the digest {digest}",  # `datasets` keys its cache by this block, not by content
        "data_files": data_files,
        "features": [{"name": column} | _describe_type(*known_types[column]) for column in columns],
    } | ({"columns": columns} if has_conflict else {})


def _describe_type(column_type: pa.DataType) -> dict[str, Any]:
    """Returns `column_type` in the YAML notation of `datasets.Features`."""
    if pa.types.is_struct(column_type):
        return {"struct": [{"name": field.name} | _describe_type(field.type) for field in column_type]}
    if pa.types.is_list(column_type):
        return {"list": _describe_type(column_type.value_type)}
    return {"dtype": f"float{column_type.bit_width}" if pa.types.is_floating(column_type) else str(column_type)}


def _list_languages(manifest: Manifest) -> list[str]:
    sources = manifest.sources.values()
    min_count = _MIN_LANGUAGE_FRACTION * sum(source.kept for source in sources)
    codes = sorted({code for source in sources for code in source.languages if re.fullmatch("[a-z]{2,3}", code)})
    return [code for code in codes if sum(source.languages.get(code, 0) for source in sources) >= min_count]


def _describe_sources(manifest: Manifest) -> str:
    rows = []
    for name, source in manifest.sources.items():
        files = manifest.files_under(f"documents/{name}")
        row_counts = [
            sum(file.rows for file in files if get_file_split(file.path) == split) for split in FILE_PATTERN_BY_SPLIT
        ]
        counts = [f"{count:,}" for count in (source.read, source.kept, *row_counts, source.text_bytes)]
        languages = ", ".join(map(_format_code, list(source.languages)[:_MAX_LANGUAGES]))
        languages += ", …" * (len(source.languages) > _MAX_LANGUAGES)
        tokens = f"{source.tokens:,}" if source.tokens else ""
        weight = "by size" if source.weight is None else f"{source.weight:g}"
        rows.append([_format_code(name), *counts, tokens, weight, languages])
    header = "Source", "Read", "Kept", "Train rows", "Validation rows", "Text bytes", "Tokens", "Weight", "Languages"
    paragraphs = ["## Sources", _format_table(header, rows)]
    if vocabulary := manifest.vocabulary:
        paragraphs.append(
            f"`tokenizer/` holds a {_format_code(vocabulary.kind)} vocabulary of {vocabulary.size:,} ids."
        )
    return "\n\n".join(paragraphs)


def _describe_steps(manifest: Manifest) -> str:
    rows = [
        [_format_code(name), ", ".join(map(_format_code, list_stages(manifest, name)))] for name in manifest.sources
    ]
    paragraphs = ["## Steps", _format_table(("Source", "Stages, in running order"), rows)]
    setting_rows = [
        [str(number), _format_code(step.label), ", ".join(_format_numeric_settings(block))]
        for number, build in enumerate(manifest.list_builds(), 1)
        for step in list_steps(build)
        if isinstance(block := build.recipe.get(step.label), dict)
    ]
    if manifest.earlier_builds:
        paragraphs.append(
            "The corpus has been extended. Each record went through the stages of the build that read it."
        )
    if setting_rows:
        paragraphs.append(_format_table(("Build", "Step", "Numeric settings"), setting_rows))
    return "\n\n".join(paragraphs)


def _format_numeric_settings(block: Mapping[str, Any], prefix: str = "") -> Iterable[str]:
    for key, value in block.items():
        if isinstance(value, dict):
            yield from _format_numeric_settings(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield _format_code(f"{prefix}{key}={value}")


def _describe_drops(manifest: Manifest) -> str:
    rows = [
        [_format_code(name), _format_code(reason), f"{count:,}"]
        for name, source in manifest.sources.items()
        for reason, count in source.dropped.items()
    ]
    return f"## Dropped records\n\n{_format_table(('Source', 'Reason', 'Records'), rows)}" if rows else ""


def _format_code(text: str) -> str:
    """Returns `text` as a code span, which Markdown does not interpret. Characters that would end it are replaced."""
    return "`{}`".format("".join(char if char.isprintable() and char not in "`|" else "\ufffd" for char in text))


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
