"""Mines phrases and n-grams from a sample of the training split, then annotates every shard.

The sample is a twentieth of the training text, but at least 1.5 MB and at most `max_sample_bytes`.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.annotations.settings import AnnotationSettings
from corpusmill.corpus.annotations.stored import STRADDLES, Annotations, build_annotations, write_annotations
from corpusmill.corpus.manifest import AnnotationSummary
from corpusmill.corpus.shards import open_shard
from corpusmill.corpus.text.hashing import hash_texts, hash_to_uniform
from corpusmill.corpus.text.language_codes import UNKNOWN
from corpusmill.corpus.text.parallel import LANGUAGE_JOINER
from corpusmill.pipelines.core.batches import BATCH_BYTES
from corpusmill.pipelines.core.outputs import DocumentFile, Output, describe_output
from corpusmill.pipelines.core.parts import group_by_size
from corpusmill.pipelines.core.tasks import Stage, Task, create_task
from corpusmill.pipelines.core.workspace import TaskWorkspace, Workspace
from corpusmill.pipelines.stages.annotate_entities import EntityFiles, save_list
from corpusmill.pipelines.stages.document_splits import read_splits
from corpusmill.pipelines.stages.shards import ShardFiles
from corpusmill.pipelines.stages.vocabulary import VocabularyFiles

if TYPE_CHECKING:
    from corpusmill.corpus.annotations.annotator import Annotator

TITLE = "Annotate"
_SAMPLE_FRACTION = 1 / 20  # of the text, so that mining stays a small part of a build
_MIN_SAMPLE_BYTES = 1_500_000
_MAX_SAMPLED_FILES = 256
_PREFIX_BYTES = 4000


@dataclass(frozen=True)
class _FileAnnotations:
    source: str
    outputs: list[Output]
    counts: dict[str, int]


@dataclass(frozen=True)
class AnnotatedCorpus:
    """The manifest's summary of the annotations, their files and their warnings."""

    summary: AnnotationSummary
    outputs: list[Output]
    warnings: list[str]


@dataclass(frozen=True)
class KeptLists:
    """The lists of a base whose annotation files stay valid."""

    mined: list[Output]  # the phrases, then the n-grams
    languages: list[str]


def create_annotations_stage(
    documents: Stage[DocumentFile],
    vocabulary: Stage[VocabularyFiles],
    shards: Stage[ShardFiles],
    entities: Stage[EntityFiles] | None,
    settings: AnnotationSettings,
    seed: int,
    kept_lists: Stage[KeptLists] | None = None,
) -> Stage[AnnotatedCorpus]:
    """Returns the last stage of annotation, which has one result. `kept_lists` may be given only with `entities`."""
    kept = (kept_lists,) if kept_lists else ()
    optional_stages = (entities, *kept) if entities else ()
    plan_sample = functools.partial(_plan_sample, settings.max_sample_bytes, seed)
    sample = Stage("mining-sample", TITLE, plan_sample, (documents, shards, *kept), cost="bounded")
    plan_mining = functools.partial(_plan_mining, settings)
    mined = Stage("mining", TITLE, plan_mining, (sample, vocabulary, *kept), cost="bounded")
    files = Stage("annotations", TITLE, _plan_files, (documents, shards, vocabulary, mined, *optional_stages))
    return Stage(
        "annotations-summary",
        TITLE,
        functools.partial(_plan_summary, settings),
        (documents, files, mined, *optional_stages),
    )


def _get_split(shard: Output) -> str:
    return shard.file.path.split("/")[1]


def _plan_sample(
    max_bytes: int, seed: int, files: list[DocumentFile], shards: list[ShardFiles], kept: Sequence[KeptLists] = ()
) -> Iterator[Task[str]]:
    if kept:
        return
    total = sum(file.text_bytes for file in files)
    target_bytes = min(max_bytes, max(_MIN_SAMPLE_BYTES, total * _SAMPLE_FRACTION))
    training_files = [
        (file, shard)
        for file, file_shards in zip(files, shards, strict=True)
        for shard in file_shards.outputs
        if _get_split(shard) == "train"
    ]
    selected = training_files[:: len(training_files) // _MAX_SAMPLED_FILES + 1]
    selected_bytes = sum(file.text_bytes for file, _ in selected)
    for file, shard in selected:
        size = int(file.text_bytes * target_bytes / selected_bytes) + 1
        yield create_task(file.text_bytes, draw_sample, file.output.reference, shard.reference, size, seed)


def draw_sample(work: TaskWorkspace, documents: str, shard_file: str, size: int, seed: int) -> str:
    """Saves about `size` bytes of prefixes of the training documents with the lowest hashes, as text and tokens."""
    table = read_splits(work, documents, ["text", "language"])["train"]
    shard, sizes = open_shard(work.get_local_path(shard_file)), pc.binary_length(table["text"]).to_numpy()
    max_prefix_bytes = _PREFIX_BYTES
    while np.minimum(sizes, max_prefix_bytes).sum() < min(size, sizes.sum()):  # the source is a few long documents
        max_prefix_bytes *= 2
    prefix_sizes = np.minimum(sizes, max_prefix_bytes)
    order = np.argsort(hash_to_uniform(hash_texts(shard.ids.to_pylist()), seed, "mining"), kind="stable")
    rows = order[: np.searchsorted(prefix_sizes[order].cumsum(), size) + 1]
    counts = np.diff(shard.offsets)[rows] * prefix_sizes[rows] // sizes[rows]
    prefixes = pc.binary_slice(table["text"].take(rows).cast(pa.large_binary()), 0, max_prefix_bytes)
    tokens = [shard.tokens[start : start + count] for start, count in zip(shard.offsets[rows], counts, strict=True)]
    columns = {
        "text": pa.array([start.decode(errors="ignore") for start in prefixes.to_pylist()], pa.large_string()),
        "tokens": pa.LargeListArray.from_arrays(np.append(0, counts.cumsum()), np.concatenate(tokens).astype(np.int32)),
        "language": table["language"].take(rows),
    }
    return work.write_table("sample.arrow", pa.table(columns))


def _plan_mining(
    settings: AnnotationSettings,
    samples: list[str],
    vocabularies: list[VocabularyFiles],
    kept: Sequence[KeptLists] = (),
) -> list[Task[Output]]:
    if kept:
        return [create_task(0, reuse_base_list, output) for output in kept[0].mined]
    unknown_id = vocabularies[0].summary.special_ids.get("unk")
    return [
        create_task(1, save_phrases, samples, settings.max_phrases),
        create_task(1, save_ngrams, samples, settings.max_ngrams, unknown_id),
    ]


def reuse_base_list(work: TaskWorkspace, output: Output) -> Output:
    """Returns a list of the base as the stage's result."""
    return output


def save_phrases(work: TaskWorkspace, samples: list[str], max_count: int) -> Output:
    """Mines up to `max_count` phrases from `samples`."""
    from corpusmill.corpus.annotations.mining import mine_phrases

    return save_list(work, "phrases", mine_phrases(pa.concat_tables(map(work.read_table, samples)), max_count))


def save_ngrams(work: TaskWorkspace, samples: list[str], max_count: int, unknown_id: int | None) -> Output:
    """Mines up to `max_count` token n-grams from `samples`."""
    from corpusmill.corpus.annotations.mining import mine_ngrams

    return save_list(
        work, "ngrams", mine_ngrams(pa.concat_tables(map(work.read_table, samples)), max_count, unknown_id)
    )


def _list_languages(files: list[DocumentFile], kept: Sequence[KeptLists]) -> list[str]:
    """Returns the code of each language index. Those of `kept` come first, since its files refer to them."""
    labels = {label for file in files for label in file.languages}
    codes = {code for label in labels for code in label.split(LANGUAGE_JOINER)}
    has_pairs = any(LANGUAGE_JOINER in label for label in labels)
    return list(dict.fromkeys([*(kept[0].languages if kept else ()), *sorted(codes), *[UNKNOWN] * has_pairs]))


def _plan_files(
    files: list[DocumentFile],
    shards: list[ShardFiles],
    vocabularies: list[VocabularyFiles],
    mined: list[Output],
    entities: list[EntityFiles] | None = None,
    kept: Sequence[KeptLists] = (),
) -> Iterator[Task[_FileAnnotations]]:
    lists = vocabularies[0].tokenizer.reference, mined[0].reference, entities[0].names.reference if entities else None
    languages = _list_languages(files, kept)
    for file, file_shards in zip(files, shards, strict=True):
        if kept and file.annotations:
            yield create_task(file.annotations.file.bytes, count_kept_annotations, file.source, file.annotations)
        else:
            yield create_task(file.text_bytes, annotate_file, file, file_shards.outputs, languages, *lists)


def count_kept_annotations(work: TaskWorkspace, source: str, output: Output) -> _FileAnnotations:
    """Returns the counts of `output`, an annotation file of the base."""
    annotations = build_annotations(work.open_batches(output.reference).get_batch(0))
    return _FileAnnotations(source, [output], _count_annotations(annotations))


def _count_annotations(annotations: Annotations) -> dict[str, int]:
    return {
        "tokens": len(annotations.flags),
        "straddling": int(np.count_nonzero(annotations.flags & STRADDLES)),
        "mentions": len(annotations.mentions.values),
        "pairs": int(np.count_nonzero(annotations.second_languages >= 0)),
    }


@functools.lru_cache(maxsize=1)
def _load_annotator(
    work: Workspace, languages: tuple[str, ...], tokenizer: str, phrases: str, names: str | None
) -> "Annotator":
    from corpusmill.corpus.annotations.annotator import Annotator

    aliases = work.read_table(names)["aliases"].combine_chunks() if names else None
    return Annotator(
        work.get_local_path(tokenizer), languages, work.read_table(phrases)["text"].combine_chunks(), aliases
    )


def annotate_file(
    work: TaskWorkspace,
    documents: DocumentFile,
    shards: list[Output],
    languages: list[str],
    tokenizer: str,
    phrases: str,
    names: str | None,
) -> _FileAnnotations:
    """Writes the annotations of the `shards` of one file of documents."""
    from corpusmill.corpus.annotations.annotator import concatenate_annotations

    annotator = _load_annotator(Workspace(work.root), tuple(languages), tokenizer, phrases, names)
    tables = read_splits(work, documents.output.reference, ["text", "language", "parent"])
    outputs, counts = [], Counter[str]()
    for output in shards:
        split, shard, batches = _get_split(output), open_shard(work.get_local_path(output.reference)), []
        [rows] = tables[split].to_batches()
        for group in group_by_size(pc.binary_length(rows["text"]).to_pylist(), BATCH_BYTES):
            offsets = shard.offsets[group.start : group.stop + 1]
            tokens = shard.tokens[offsets[0] : offsets[-1]]
            batches.append(annotator.annotate(rows[group.start : group.stop], tokens, offsets - offsets[0]))
        annotations = concatenate_annotations(batches, shard.offsets)
        path, reference = work.create_file(f"{split}.arrow")
        write_annotations(path, annotations)
        final_path = f"annotations/{split}/{documents.source}/{documents.index:05}-{{checksum}}.arrow"
        outputs.append(describe_output(path, reference, final_path, documents.source, len(rows), len(shard.tokens)))
        counts.update(_count_annotations(annotations))
    return _FileAnnotations(documents.source, outputs, counts)


def _plan_summary(
    settings: AnnotationSettings,
    files: list[DocumentFile],
    annotated: list[_FileAnnotations],
    mined: list[Output],
    entities: list[EntityFiles] | None = None,
    kept: Sequence[KeptLists] = (),
) -> list[Task[AnnotatedCorpus]]:
    corpus = _summarize_annotations(
        settings, _list_languages(files, kept), annotated, mined[0], mined[1], entities[0] if entities else None
    )
    return [create_task(1, store_summary, corpus)]


def store_summary(work: TaskWorkspace, corpus: AnnotatedCorpus) -> AnnotatedCorpus:
    """Returns `corpus`, which the plan has computed, as the stage's result."""
    return corpus


def _summarize_annotations(
    settings: AnnotationSettings,
    languages: list[str],
    annotated: list[_FileAnnotations],
    phrases: Output,
    ngrams: Output,
    entities: EntityFiles | None,
) -> AnnotatedCorpus:
    totals: dict[str, Counter[str]] = {}
    for result in annotated:
        totals.setdefault(result.source, Counter()).update(result.counts)
    lists = {"phrases": phrases, "ngrams": ngrams}
    lists |= {"entities": entities.names, "triples": entities.triples} if entities else {}
    pairs = {source: counts["pairs"] for source, counts in totals.items() if counts["pairs"]}
    # A list that was mined counts as present even if it is empty, since no setting could add to it.
    max_counts = {"phrases": settings.max_phrases, "ngrams": settings.max_ngrams}
    kinds = [kind for kind, output in lists.items() if output.file.rows or max_counts.get(kind)]
    summary = AnnotationSummary(
        kinds=["boundaries", *kinds, *["pairs"] * bool(pairs)],
        languages=languages,
        straddling={name: round(counts["straddling"] / max(counts["tokens"], 1), 5) for name, counts in totals.items()},
        pairs=pairs,
        mentions=sum(counts["mentions"] for counts in totals.values()),
        relations=entities.relations if entities else 0,
        **{kind: output.file.rows for kind, output in lists.items()},
    )
    warnings = list(entities.warnings) if entities else []
    if entities and not summary.mentions:
        warnings.append("annotations: no document mentions an entity; check the names' spelling and capitals")
    outputs = [*lists.values(), *(output for result in annotated for output in result.outputs)]
    return AnnotatedCorpus(summary, outputs, warnings)
