"""Reconstructs, from verdicts/, what each stage of a build did to one record.

URLs match regardless of scheme, "www.", fragment, trailing slash and percent-encoding. The path's letter case and
tracking parameters such as `utm_source` are ignored only if nothing matches otherwise. A lookup reads 8 bytes for each
record of the corpus, except that one by a record's own id reads that whole column.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.inspection.stages import (
    LANGUAGE,
    REDACT,
    find_stage,
    get_requested_languages,
    list_stages,
    list_steps,
)
from corpusmill.corpus.inspection.stored import Row, StoredVerdicts
from corpusmill.corpus.manifest import Manifest, hash_file_name, load_manifest
from corpusmill.corpus.schemas.verdicts import PRECHECK_REASON, VERDICTS, round_float32
from corpusmill.corpus.storage.directories import Directory
from corpusmill.corpus.text.urls import hash_strings, list_url_variants, normalize_urls, remove_tracking_parameters

_ID = re.compile(r"([0-9a-f]{32})(?:-\d+)?")  # a document's id, optionally with a fragment's index


@dataclass(frozen=True)
class Measurement:
    """The value that one rule of a filter measured, and its threshold."""

    rule: str
    value: float
    threshold: float


@dataclass(frozen=True)
class StageVerdict:
    """What one stage did to a record."""

    stage: str
    verdict: str  # passed, dropped, cut (split into fragments) or unscored
    reason: str | None = None
    value: float | None = None
    threshold: float | None = None
    checks: list[Measurement] = field(default_factory=list)  # each of a filter's rules that was applied
    edits: dict[str, int] = field(default_factory=dict)  # the number of changes to the text, by rule
    columns: dict[str, Any] = field(default_factory=dict)  # a step's non-null values


@dataclass(frozen=True)
class Origin:
    """Where a record was read."""

    id: str
    source: str
    url: str | None
    file: str
    offset: int  # in bytes; in a table or a dump, the index of the row or page


@dataclass(frozen=True)
class OutputLocation:
    """Where a kept document, or one of its fragments, was written. Rows count from 0."""

    id: str
    split: str
    documents_file: str
    documents_row: int
    shard: str | None  # None in a build without shards
    shard_row: int | None


@dataclass(frozen=True)
class Explanation(Origin):
    """The history of one record."""

    record_id: str | None
    date: str | None
    language: str | None
    language_score: float | None
    bytes: int
    kept: bool
    reason: str | None
    value: float | None
    threshold: float | None
    detail: str | None  # the reader's error, the requested languages, or what the step that dropped it gave
    quality: float | None
    stages: list[StageVerdict]  # those that it reached
    duplicate_of: Origin | None
    copies: int | None  # itself and its dropped duplicates
    benchmark: str | None
    places: list[OutputLocation]  # where it was written: one location, or one for each fragment
    text: str | None  # of a dropped record
    truncated: bool


def explain(corpus: str | Path | Directory, url_or_id: str) -> list[Explanation]:
    """Explains what happened to a record, and why.

    Args:
        corpus: The corpus's directory or URL.
        url_or_id: A page's URL, a document's or fragment's id, or the id that a record had in its input file.

    Returns:
        An explanation for each matching record, such as each capture of the URL.

    Raises:
        UserError: No record matches.
    """
    verdicts = StoredVerdicts(corpus)
    query = url_or_id.encode(errors="replace").decode().strip()
    rows = _find_records(verdicts, query)
    if not rows:
        raise UserError(
            f"no record that {verdicts.directory} read has the URL or id '{query}'; "
            "give the whole URL, or an id from `corpusmill sample`"
        )
    originals = _read_origins(verdicts, (row["duplicate_of"] for row in rows if row["duplicate_of"]))
    shards = {_remove_checksum(file.path): file.path for file in verdicts.manifest.files_under("shards")}
    return [_create_explanation(row, _find_build(row, verdicts.manifest), originals, shards) for row in rows]


def find_origins(corpus: Directory, ids: Iterable[str]) -> dict[str, Origin]:
    """Returns the origin of each of `ids`, or none for a corpus without verdicts/. A fragment has its parent's."""
    return _read_origins(StoredVerdicts(corpus), ids) if load_manifest(corpus).files_under(VERDICTS) else {}


def _read_origins(verdicts: StoredVerdicts, ids: Iterable[str]) -> dict[str, Origin]:
    parent_ids = {document_id: document_id.partition("-")[0] for document_id in ids}
    if not parent_ids:
        return {}
    id_hashes = hash_strings(pa.array(list(parent_ids.values())))
    rows = verdicts.find_rows({"id_hash": id_hashes}, [field.name for field in fields(Origin)])
    origins = {row["id"]: Origin(**row) for row in rows}
    return {child: replace(origins[parent], id=child) for child, parent in parent_ids.items() if parent in origins}


def _find_records(verdicts: StoredVerdicts, query: str) -> list[Row]:
    unquoted = query.strip("<>\"'")
    if match := _ID.fullmatch(unquoted.lower()):
        candidates = verdicts.find_rows({"id_hash": hash_strings(pa.array([match[1]]))})
        rows = [row for row in candidates if row["id"] == match[1]]
    else:
        rows = _find_captures(verdicts, unquoted)
        if not rows and (url := remove_tracking_parameters(unquoted)) != unquoted:
            rows = _find_captures(verdicts, url)
    return rows or verdicts.find_rows({"record_id": pa.array([query, unquoted, f"<{unquoted}>"])})


def _find_captures(verdicts: StoredVerdicts, url: str) -> list[Row]:
    """Returns the records of `url`, or if there are none, those whose path differs from it only in letter case."""
    variants = list_url_variants(url)
    rows = verdicts.find_rows({"url_hash": hash_strings(normalize_urls(pa.array(variants)))})
    paths = set(map(_get_url_path, variants))
    return [row for row in rows if _get_url_path(row["url"]) in paths] or rows


def _get_url_path(url: str) -> str:
    return url.strip().partition("#")[0].split("//", 1)[-1].partition("/")[2].rstrip("/")


def _find_build(row: Row, manifest: Manifest) -> Manifest:
    """Returns the build that read the record, or the whole `manifest` if a later one dropped it or none lists it."""
    file_key = hash_file_name(row["file"] or "")
    for build in manifest.list_builds():
        has_stage = row["stage"] in (None, *list_stages(build, row["source"]))
        if has_stage and any(file_key in files for files in (build.inputs or {}).values()):
            return build
    return manifest


def _remove_checksum(path: str) -> str:
    return path.rpartition("-")[0]


def _create_explanation(
    row: Row, manifest: Manifest, originals: Mapping[str, Origin], shards: Mapping[str, str]
) -> Explanation:
    values: dict[str, Any] = row | {
        "kept": row["reason"] is None,
        "stages": list(_iterate_stage_verdicts(row, manifest)),
        "duplicate_of": originals.get(row["duplicate_of"]),
        "places": [] if row["reason"] else _list_locations(row, shards),
    }
    if row["stage"] == LANGUAGE and row["threshold"] is None:
        values["detail"] = f"not among {', '.join(get_requested_languages(manifest.recipe, row['source']))}"
    if row["reason"] == PRECHECK_REASON:
        values["detail"] += ", judged from its visible text, so its main text was not extracted"
    return Explanation(**{field.name: values[field.name] for field in fields(Explanation)})


def _iterate_stage_verdicts(row: Row, manifest: Manifest) -> Iterator[StageVerdict]:
    """Yields the verdict of each stage up to the one that dropped the record."""
    stages, steps = list_stages(manifest, row["source"]), {step.label: step for step in list_steps(manifest)}
    measurements = [Measurement(*map(round_float32, check.values())) for check in row["checks"] or ()]
    for stage in stages:
        checks = [check for check in measurements if find_stage(check.rule, stages) == stage]
        edits = {
            edit["rule"]: edit["count"] for edit in row.get("edits") or () if find_stage(edit["rule"], stages) == stage
        }
        verdict = StageVerdict(stage, "passed", checks=checks, edits=edits)
        if stage == LANGUAGE:
            verdict = StageVerdict(
                stage, "passed", None, row["language_score"], checks[0].threshold if checks else None
            )
        elif step := steps.get(stage):
            columns = {name: row[column] for name, column in step.columns.items() if row.get(column) is not None}
            score = columns.pop(step.score_column, None) if step.score_column else None
            threshold = columns.pop(step.threshold_column, None) if step.threshold_column else step.threshold
            outcome = (
                "unscored" if step.score_column and score is None else "cut" if "benchmark" in columns else "passed"
            )
            verdict = replace(verdict, verdict=outcome, value=score, threshold=threshold, columns=columns)
        if stage == row["stage"]:
            yield replace(verdict, verdict="dropped", **{name: row[name] for name in ("reason", "value", "threshold")})
            return
        if stage != REDACT or edits:
            yield verdict


def _list_locations(row: Row, shards: Mapping[str, str]) -> list[OutputLocation]:
    """Returns the location of the document or of each fragment. A shard has the index of its file in documents/."""
    file, split = row["documents_file"], row["split"]
    shard = shards.get(_remove_checksum(file).replace("documents/", f"shards/{split}/", 1))
    ids = [f"{row['id']}-{index}" for index in range(row["pieces"])] if row["pieces"] else [row["id"]]
    return [
        OutputLocation(
            name, split, file, row["documents_row"] + index, shard, row["shard_row"] + index if shard else None
        )
        for index, name in enumerate(ids)
    ]
