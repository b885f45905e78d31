"""Draws a random sample of an arm's training documents, so that the cost follows the run and not the corpus."""

import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import CorpusFile, SourceSummary
from corpusmill.corpus.storage.atomic_output import stage_directory
from corpusmill.corpus.storage.directories import Directory
from corpusmill.corpus.text.hashing import hash_texts, hash_to_uniform
from corpusmill.pipelines.core.code_hash import describe_code
from corpusmill.pipelines.core.tasks import compute_digest
from corpusmill.trainer.experiments.arms import BuiltArm

GROUP_COLUMN, GROUP_COUNT = "jackknife_group", 32
_SAMPLE_BYTES_PER_TOKEN = 12  # about three runs' text, so that seeds read different documents
_MIN_SAMPLE_BYTES = 4_000_000  # of each source
_MAX_FRAGMENT_CHARACTERS = 100_000  # a longer document is sampled in fragments
_MIN_DOCUMENT_COUNT = 4  # fewer give the jackknife too few groups, and one gives it a variance of 0
_MIN_UNIT_CHARACTERS = 1000
_MIN_READ_FILES, _READ_TO_SAMPLED_RATIO = 32, 8
_SIZES_FILE = "text_bytes.json"


@dataclass(frozen=True)
class ArmSample:
    """Sampled documents: `directory` has a subdirectory of Parquet files for each source."""

    directory: Path  # its name is a digest of everything that decides its content
    text_bytes: dict[str, int]  # by source
    fractions: dict[str, float]  # of each source's text

    def list_files(self, source: str) -> list[Path]:
        """Returns the files of `source`, in order."""
        return sorted((self.directory / "sources" / source).iterdir())


def sample_arm(arm: BuiltArm, max_weights: Mapping[str, float], tokens: int, directory: Path) -> ArmSample:
    """Samples enough of each source in `max_weights` to fill that fraction of a run of `tokens` tokens.

    A document is selected by the hash of its id, so arms that read the same files sample the same pages.
    """
    rates = {
        source: min(
            1.0,
            max(_MIN_SAMPLE_BYTES, _SAMPLE_BYTES_PER_TOKEN * tokens * weight) / arm.manifest.sources[source].text_bytes,
        )
        for source, weight in max_weights.items()
    }
    files = {source: arm.manifest.files_under(f"documents/{source}") for source in rates}
    checksums = {source: [file.sha256 for file in source_files] for source, source_files in files.items()}
    directory = directory / "samples" / compute_digest(describe_code(frozenset([__name__])), checksums, rates)
    if not directory.exists():
        with stage_directory(directory) as staging_directory:
            text_bytes = {}
            for source, rate in rates.items():
                unit_length = _choose_unit_length(arm.manifest.sources[source], rate)
                source_directory = staging_directory / "sources" / source
                text_bytes[source] = _write_sample(arm.corpus, files[source], rate, unit_length, source_directory)
                if not text_bytes[source]:
                    raise UserError(f"source '{source}' has no training documents")
            (staging_directory / _SIZES_FILE).write_text(json.dumps(text_bytes))
    text_bytes = json.loads((directory / _SIZES_FILE).read_bytes())
    fractions = {
        source: 1.0 if rates[source] == 1 else byte_count / arm.manifest.sources[source].text_bytes
        for source, byte_count in text_bytes.items()
    }
    return ArmSample(directory, text_bytes, fractions)


def _choose_unit_length(source: SourceSummary, rate: float) -> int:
    """Returns the most characters of one document that share a jackknife group.

    A document is one unit, unless `source` has too few, as one text file does. The length is then a power of two, so
    that arms of similar size split a document that they share at the same offsets.
    """
    if source.kept >= _MIN_DOCUMENT_COUNT:
        return sys.maxsize
    group_bytes = int(rate * source.text_bytes / GROUP_COUNT)
    return max(_MIN_UNIT_CHARACTERS, 2 ** group_bytes.bit_length() // 2)


def _write_sample(corpus: Directory, files: list[CorpusFile], rate: float, unit_length: int, directory: Path) -> int:
    """Writes a sample at `rate`, and returns its text bytes. Of a large source, it reads a random subset of `files`."""
    read_count = max(_MIN_READ_FILES, round(_READ_TO_SAMPLED_RATIO * rate * len(files)))
    selected_files = sorted(sorted(files, key=lambda file: file.sha256)[:read_count], key=lambda file: file.path)
    rate *= sum(file.rows for file in files) / max(1, sum(file.rows for file in selected_files))
    directory.mkdir(parents=True)
    byte_count = 0
    for index, file in enumerate(selected_files):
        tables = [_sample_documents(batch, rate, unit_length) for batch in _read_training_documents(corpus, file)]
        if tables and (table := pa.concat_tables(tables)).num_rows:
            pq.write_table(table, directory / f"{index:06}.parquet", compression="zstd")
            byte_count += pc.sum(pc.binary_length(table["text"])).as_py()
    return byte_count


def _read_training_documents(corpus: Directory, file: CorpusFile) -> Iterator[pa.RecordBatch]:
    try:
        with corpus.open(file.path) as stream:
            columns = ["id", "parent", "text", "split"]
            for batch in pq.ParquetFile(stream, pre_buffer=False).iter_batches(1024, None, columns, use_threads=False):
                yield batch.filter(pc.equal(batch["split"], "train"))
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{corpus}/{file.path} cannot be read ({error}); copy or build the corpus again") from None


def _sample_documents(documents: pa.RecordBatch, rate: float, unit_length: int) -> pa.Table:
    """Returns the `text` and the jackknife group of each selected document, or fragment of a long one."""
    hashes = hash_texts(pc.coalesce(documents["parent"], documents["id"]).to_pylist())
    fragment_length = min(unit_length, _MAX_FRAGMENT_CHARACTERS)
    counts = -(-pc.utf8_length(documents["text"]).to_numpy() // fragment_length)
    rows = np.arange(len(counts)).repeat(counts)
    fragments = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
    is_selected = hash_to_uniform(hashes[rows] + fragments.astype(np.uint64), 0, "experiment sample") < rate
    rows, starts = rows[is_selected], fragments[is_selected] * fragment_length
    text_by_row = {row: documents["text"][row].as_py() for row in np.unique(rows).tolist()}
    texts = [text_by_row[row][start : start + fragment_length] for row, start in zip(rows, starts, strict=True)]
    unit_hashes = hashes[rows] + (starts // unit_length).astype(np.uint64)
    groups = (hash_to_uniform(unit_hashes, 0, "jackknife group") * GROUP_COUNT).astype(np.int64)
    return pa.table({"text": pa.array(texts, pa.large_string()), GROUP_COLUMN: groups})
