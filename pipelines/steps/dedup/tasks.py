"""The tasks of the dedup step. step.py describes how they fit together.

A document group is a range of parts. A document's address is its group's index and its own index among the group's
kept rows. Rows are shuffled either by band key or by the group of an address.

For a billion documents with half of their band keys shared, the first round writes 224 GB of band keys, 112 GB of
shared keys, 1,120 GB of band rows with sketches, 196 GB of children and pairs, and 32 GB of confirmed pairs. Later
rounds move only the undecided documents.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.dedup import lsh, minhash
from corpusmill.corpus.dedup.settings import DedupSettings
from corpusmill.corpus.dedup.stored import SIGNATURE, get_band_keys, sign_texts
from corpusmill.corpus.schemas.verdicts import combine_chunks
from corpusmill.corpus.storage.file_names import parse_crawl_name
from corpusmill.corpus.text.hashing import hash_texts
from corpusmill.pipelines.core.batches import iterate_kept_batches
from corpusmill.pipelines.core.parts import Part
from corpusmill.pipelines.core.shuffle import ShuffleOutput, ShufflePartition, ShuffleWriter, read_partition
from corpusmill.pipelines.core.sidecars import add_verdict, read_step_column
from corpusmill.pipelines.core.workspace import TaskWorkspace, Workspace

DOCUMENT_ROW = pa.schema(
    [
        *list(lsh.BAND_ROW)[:2],
        ("id", pa.large_string()),
        ("source", pa.int32()),
        ("copies", pa.int64()),  # 1, unless an earlier step dropped its duplicates
        ("signature", SIGNATURE),
    ]
)
DROP_ROW = pa.schema(
    [
        ("child", pa.uint64()),
        ("parent", pa.uint64()),
        ("similarity", pa.float32()),
        ("id", pa.large_string()),  # the parent's, like the source
        ("source", pa.int32()),
    ]
)
REASON = "duplicate"
KEY_ROW_BYTES = 16
BAND_ROW_BYTES = 32 + minhash.SKETCH_BYTES


@dataclass(frozen=True)
class DocumentGroup:
    """A range of parts whose documents one task signed."""

    index: int
    documents: str  # reference to rows of DOCUMENT_ROW


@dataclass(frozen=True)
class SignatureResult:
    """A signed group, and its band keys shuffled by key."""

    group: DocumentGroup
    keys: ShuffleOutput


@dataclass(frozen=True)
class ComparisonResult:
    """The similar pairs that one partition of buckets holds."""

    children: ShuffleOutput  # by the child's group
    pairs: ShuffleOutput  # by the parent's group


@dataclass(frozen=True)
class ResolutionResult:
    """The outcome of one round for one group."""

    group: int
    drops: str  # reference to rows of DROP_ROW
    unresolved: str  # reference to a table of addresses
    unresolved_count: int
    duplicates: tuple[tuple[int, int, int], ...]  # source of the dropped, source of the kept, documents
    copies: ShuffleOutput  # by the kept parent's group
    band_rows: ShuffleOutput  # of the unresolved documents, for the next round


def _get_group_indices(addresses: pa.Array | np.ndarray) -> np.ndarray:
    return np.asarray(addresses) >> np.uint64(32)


def _get_row_indices(addresses: pa.Array | np.ndarray) -> np.ndarray:
    return np.asarray(addresses).astype(np.uint32).astype(np.int64)


def _create_addresses(group: int, rows: np.ndarray) -> np.ndarray:
    return rows.astype(np.uint64) | np.uint64(group << 32)


def _compute_partitions(keys: pa.Array | np.ndarray, partition_count: int) -> np.ndarray:
    return (np.asarray(keys) >> np.uint64(32)).astype(np.uint32) % np.uint32(partition_count)


def _compute_scope_salts(batch: pa.RecordBatch, source: str, scope: str) -> np.ndarray:
    if scope != "crawl":
        return hash_texts([source if scope == "source" else ""])
    files = batch["provenance"].field("file").dictionary_encode()
    scopes = (parse_crawl_name(file) or f"source {source}" for file in files.dictionary.to_pylist())
    return hash_texts(scopes)[files.indices.to_numpy()]


def sign_documents(
    work: TaskWorkspace,
    group: int,
    parts: Sequence[Part],
    sources: Sequence[str],
    priorities: Sequence[int],
    scope_sources: Sequence[str],
    settings: DedupSettings,
    seed: int,
    signature_column: str,
    partition_count: int,
) -> SignatureResult:
    """Saves a DOCUMENT_ROW for each kept document, and shuffles its band keys.

    `priorities` and `scope_sources` correspond to `sources`; a bucket is in the scope of the source it was split from.
    A part of the base that has `signature_column` is not signed again.
    """
    shuffle_writer, offset = ShuffleWriter(work, "keys"), 0
    with work.open_writer("documents.arrow", DOCUMENT_ROW) as (writer, reference):
        for part in parts:
            source_index = sources.index(part.source)
            copies = read_step_column(work, part, "copies", pa.int64())
            files = [sidecar.verdict_file for sidecar in part.sidecars if signature_column in sidecar.private_columns]
            stored = combine_chunks(work.read_table(files[0], [signature_column])[0]) if files else None
            for rows, batch in iterate_kept_batches(work, part, ["id", "text", "text_hash", "provenance"]):
                hashes = batch["text_hash"].to_numpy()
                signatures = sign_texts(batch["text"], hashes, settings, seed) if stored is None else stored.take(rows)
                salts = _compute_scope_salts(batch, scope_sources[source_index], settings.scope)
                keys = get_band_keys(signatures) + salts[:, None]
                addresses = _create_addresses(group, offset + np.arange(len(batch))).repeat(keys.shape[1])
                keys = keys.ravel()
                shuffle_writer.send(
                    pa.table({"key": keys, "address": addresses}), _compute_partitions(keys, partition_count)
                )
                columns = [
                    lsh.compute_ranks(
                        signatures.field("text_hash").to_numpy(),
                        lsh.PINNED if part.is_base else priorities[source_index],
                    ),
                    hash_texts(batch["id"].to_pylist()),
                    batch["id"],
                    np.full(len(batch), source_index, np.int32),
                    np.ones(len(batch), np.int64) if copies is None else copies.take(rows).fill_null(1),
                    signatures,
                ]
                writer.write_batch(pa.record_batch(columns, DOCUMENT_ROW))
                offset += len(batch)
    return SignatureResult(DocumentGroup(group, reference), shuffle_writer.close())


def match_keys(work: TaskWorkspace, keys: ShufflePartition) -> ShuffleOutput:
    """Sends each key that several documents share to their groups. Most keys are unique, and go no further."""
    shared_keys = pa.array(lsh.find_shared_keys(rows["key"].to_numpy() for rows in read_partition(work, keys)))
    shuffle_writer = ShuffleWriter(work, "matches")
    for rows in read_partition(work, keys):
        matches = pa.table(rows.filter(pc.is_in(rows["key"], shared_keys)))
        shuffle_writer.send(matches, _get_group_indices(matches["address"]))
    return shuffle_writer.close()


def _send_band_rows(
    work: TaskWorkspace, group: DocumentGroup, matches: Iterator[pa.RecordBatch], partition_count: int
) -> ShuffleOutput:
    stored = work.read_table(group.documents, [*lsh.BAND_ROW.names[:2], "signature"])
    documents = stored.flatten().select([*lsh.BAND_ROW.names[:2], "signature.sketch"]).combine_chunks()
    shuffle_writer = ShuffleWriter(work, "bands")
    for chunk in matches:
        for rows in pa.table(chunk).to_batches(max_chunksize=50_000):  # a band row is ten times a match's size
            columns = [*documents.take(_get_row_indices(rows["address"])).columns, *rows.columns]
            shuffle_writer.send(
                pa.table(columns, schema=lsh.BAND_ROW), _compute_partitions(rows["key"], partition_count)
            )
    return shuffle_writer.close()


def expand_matches(
    work: TaskWorkspace, group: DocumentGroup, matches: ShufflePartition, partition_count: int
) -> ShuffleOutput:
    """Shuffles a band row, which includes the document's sketch, for each shared key."""
    return _send_band_rows(work, group, read_partition(work, matches), partition_count)


def compare_buckets(work: TaskWorkspace, band_rows: ShufflePartition, threshold: float) -> ComparisonResult:
    """Links each row to the best-ranked rows of its bucket whose similarity reaches `threshold`."""
    heads = lsh.select_bucket_heads(read_partition(work, band_rows))
    children, pairs = ShuffleWriter(work, "children"), ShuffleWriter(work, "pairs")
    for links in lsh.find_links(read_partition(work, band_rows), heads, threshold):
        children.send(pa.table({"child": links.children}), _get_group_indices(links.children))
        pairs.send(links.pairs, _get_group_indices(links.pairs["parent"]))
    return ComparisonResult(children.close(), pairs.close())


def _read_child_mask(work: Workspace, children: ShufflePartition, size: int) -> np.ndarray:
    is_child = np.zeros(size, bool)
    for rows in read_partition(work, children):
        is_child[_get_row_indices(rows["child"])] = True
    return is_child


def _select_closest_parents(pairs: pa.Table) -> pa.Table:
    """Returns each child's most similar parent, ordered by the child's address."""
    pairs = pairs.sort_by([("child", "ascending"), ("similarity", "descending"), ("id", "ascending")])
    return pairs.filter(lsh.mark_run_starts(pairs["child"].to_numpy()))


def confirm_parents(
    work: TaskWorkspace, group: DocumentGroup, children: ShufflePartition, pairs: ShufflePartition
) -> ShuffleOutput:
    """Sends to its child each pair whose parent is not itself a child, and is therefore kept."""
    documents = work.read_table(group.documents, ["id", "source"]).combine_chunks()
    is_child = _read_child_mask(work, children, len(documents))
    shuffle_writer = ShuffleWriter(work, "keepers")
    for rows in read_partition(work, pairs):
        child, parent = rows["child"].to_numpy(), rows["parent"].to_numpy()
        order = np.lexsort((parent, child))
        first = order[
            lsh.mark_run_starts(child[order]) | lsh.mark_run_starts(parent[order])
        ]  # a pair occurs once in each shared band
        confirmed = rows.take(first[~is_child[_get_row_indices(parent[first])]])
        drops = pa.table(
            [*confirmed.columns, *documents.take(_get_row_indices(confirmed["parent"])).columns], schema=DROP_ROW
        )
        shuffle_writer.send(drops, _get_group_indices(drops["child"]))
    return shuffle_writer.close()


def resolve_children(
    work: TaskWorkspace,
    group: DocumentGroup,
    children: ShufflePartition,
    confirmed_pairs: ShufflePartition,
    matches: ShufflePartition,
    partition_count: int,
) -> ResolutionResult:
    """Drops the children of kept parents, and sends the others to the next round. The last has no `matches`."""
    documents = work.read_table(group.documents, ["source", "copies"])
    sources = documents["source"].to_numpy()
    drops = DROP_ROW.empty_table()
    for rows in read_partition(work, confirmed_pairs):
        drops = _select_closest_parents(pa.concat_tables([drops, pa.table(rows)]))
    dropped = _get_row_indices(drops["child"])
    unresolved = _read_child_mask(work, children, len(sources))
    unresolved[dropped] = False

    copies = ShuffleWriter(work, "copies")
    parents, parent_indices = np.unique(drops["parent"].to_numpy(), return_inverse=True)
    counts = np.bincount(parent_indices, documents["copies"].to_numpy()[dropped]).astype(np.int64)
    copies.send(pa.table({"parent": parents, "count": counts}), _get_group_indices(parents))
    duplicates = Counter(zip(sources[dropped].tolist(), drops["source"].to_numpy().tolist(), strict=True))
    unresolved_matches = (
        rows.filter(unresolved[_get_row_indices(rows["address"])]) for rows in read_partition(work, matches)
    )
    addresses = _create_addresses(group.index, np.flatnonzero(unresolved))
    return ResolutionResult(
        group=group.index,
        drops=work.write_table("drops.arrow", drops),
        unresolved=work.write_table("undecided.arrow", pa.table({"address": addresses})),
        unresolved_count=len(addresses),
        duplicates=tuple((*pair, count) for pair, count in duplicates.items()),
        copies=copies.close(),
        band_rows=_send_band_rows(work, group, unresolved_matches, partition_count)
        if len(addresses)
        else ShuffleOutput(),
    )


def gather_group_verdicts(
    work: TaskWorkspace,
    group: DocumentGroup,
    kept_counts: Sequence[int],
    drops: Sequence[str],
    unresolved: str | None,
    copies: ShufflePartition,
    signature_column: str,
) -> str:
    """Saves the verdicts on a group's documents, as one batch for each of the parts' `kept_counts`."""
    row_count = sum(kept_counts)
    dropped = pa.concat_tables([DROP_ROW.empty_table(), *map(work.read_table, drops)])
    drop_indices = np.full(row_count, -1)
    drop_indices[_get_row_indices(dropped["child"])] = np.arange(len(dropped))
    is_kept = drop_indices < 0
    originals = dropped.take(pa.array(drop_indices, mask=is_kept))

    documents = work.read_table(group.documents, ["copies", "signature"])
    counts = documents["copies"].to_numpy().copy()
    for copy_counts in read_partition(work, copies):
        np.add.at(counts, _get_row_indices(copy_counts["parent"]), copy_counts["count"].to_numpy())

    is_unresolved = np.zeros(row_count, bool)
    if unresolved is not None:
        is_unresolved[_get_row_indices(work.read_table(unresolved)["address"])] = True
    verdicts = pa.record_batch(
        {
            "reason": pc.if_else(is_kept, None, REASON),
            "duplicate_of": originals["id"].cast(pa.string()).combine_chunks(),
            "similarity": originals["similarity"].combine_chunks(),
            "copies": pa.array(counts, mask=~is_kept),
            "_unsettled": is_unresolved,
            signature_column: documents["signature"].combine_chunks(),
        }
    )
    with work.open_writer("verdicts.arrow", verdicts.schema) as (writer, reference):
        for stop, count in zip(np.cumsum(kept_counts), kept_counts, strict=True):
            writer.write_batch(verdicts.slice(stop - count, count))
    return reference


def drop_duplicates(
    work: TaskWorkspace, part: Part, label: str, threshold: float, gathered: str, part_index: int
) -> Part:
    """Adds to `part` its verdicts, which are batch `part_index` of the file `gathered`."""
    verdict = pa.table(work.open_batches(gathered).get_batch(part_index))
    verdict = verdict.append_column("value", verdict["similarity"])
    return add_verdict(work, part, label, verdict.append_column("threshold", pa.repeat(threshold, len(verdict))))
