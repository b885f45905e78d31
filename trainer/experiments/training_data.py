"""Makes the arms' samples comparable: one vocabulary, and no evaluation text."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import Manifest
from corpusmill.corpus.shards import open_shard
from corpusmill.corpus.storage.atomic_output import stage_directory
from corpusmill.corpus.vocabulary.sampling import sample_text_chunks, select_lowest_ranked
from corpusmill.corpus.vocabulary.serialization import serialize_tokenizer
from corpusmill.corpus.vocabulary.settings import TokenizerSettings
from corpusmill.corpus.vocabulary.training import train_vocabulary
from corpusmill.pipelines.build import build
from corpusmill.pipelines.core.code_hash import describe_code
from corpusmill.pipelines.core.progress import EmptySourceError
from corpusmill.pipelines.core.tasks import compute_digest
from corpusmill.trainer.experiments.samples import GROUP_COLUMN, GROUP_COUNT, ArmSample

MAX_CONTAMINATED_FRACTION = 0.5
_VOCABULARY_BYTES_PER_TOKEN = 500


@dataclass(frozen=True)
class TrainingData:
    """The corpus that an arm's runs read: its sample, decontaminated and in the shared vocabulary."""

    directory: Path
    manifest: Manifest
    sample: ArmSample

    @cached_property
    def digest(self) -> str:
        """A hash of the token ids and the vocabulary."""
        files = (*self.manifest.files_under("tokenizer"), *self.manifest.files_under("shards"))
        return compute_digest([(file.source, file.sha256) for file in files])

    @property
    def source_tokens(self) -> dict[str, float]:
        """The estimated training tokens of each whole source, with separators, after decontamination."""
        return {
            name: sum(file.tokens + file.rows for file in self.manifest.files_under(f"shards/train/{name}")) / fraction
            for name, fraction in self.sample.fractions.items()
        }

    @property
    def contaminated_fraction(self) -> float:
        """The fraction of the sample's text that decontamination removed."""
        sampled_bytes = sum(self.sample.text_bytes.values())
        return max(0.0, 1 - sum(source.text_bytes for source in self.manifest.sources.values()) / sampled_bytes)

    @cached_property
    def token_counts(self) -> dict[str, np.ndarray]:
        """The occurrences of each token id in each jackknife group, by source: (GROUP_COUNT, vocabulary size)."""
        assert self.manifest.vocabulary
        size, counts_by_source = self.manifest.vocabulary.size, {}
        for source in self.manifest.sources:
            counts = np.zeros(GROUP_COUNT * size, np.int64)
            documents, shards = (self.manifest.files_under(f"{top}/{source}") for top in ("documents", "shards/train"))
            for document_file, shard_file in zip((file for file in documents if file.rows), shards, strict=True):
                groups = pq.ParquetFile(self.directory / document_file.path).read([GROUP_COLUMN])[0].to_numpy()
                shard = open_shard(self.directory / shard_file.path)
                counts += np.bincount(size * groups.repeat(np.diff(shard.offsets)) + shard.tokens, None, len(counts))
            counts_by_source[source] = counts.reshape(GROUP_COUNT, size)
        return counts_by_source


def train_shared_vocabulary(
    arms: Sequence[tuple[ArmSample, Mapping[str, float]]], vocab_size: int, directory: Path
) -> Path:
    """Trains a byte-level BPE vocabulary below `directory`, and returns the location of its files.

    `arms` has each arm's sample and source weights. Every arm contributes the same amount of text, if it has as much.
    """
    sample_bytes = _VOCABULARY_BYTES_PER_TOKEN * vocab_size
    identity = sorted(compute_digest(sample.directory.name, weights) for sample, weights in arms)
    directory = directory / "vocabularies" / compute_digest(describe_code(frozenset([__name__])), identity, vocab_size)
    if directory.exists():
        return directory
    chunks = []
    for sample, weights in arms:
        for source, weight in weights.items():
            rate = min(1.0, sample_bytes * weight / len(arms) / sample.text_bytes[source])
            for path in sample.list_files(source):
                table = pq.ParquetFile(path).read(["text"])
                documents = table.append_column("language", pa.repeat("", len(table)))
                chunks.append(sample_text_chunks(documents, {"": rate}, seed=0))
    bundle = train_vocabulary(select_lowest_ranked(chunks, sample_bytes), TokenizerSettings(vocab_size=vocab_size))
    with stage_directory(directory) as staging_directory:
        for name, content in serialize_tokenizer(bundle)[1].items():
            (staging_directory / name).write_bytes(content)
    return directory


def build_training_data(
    sample: ArmSample, vocabulary: Path, eval_texts: Path, directory: Path, runner: str | Path | None
) -> TrainingData:
    """Builds the corpus of `sample` below `directory`, without the texts in the file `eval_texts`."""
    source_settings = {"languages": "all", "redact": False, "keep_fields": [GROUP_COLUMN]}
    recipe = {
        "sources": {name: {"paths": sample.list_files(name), **source_settings} for name in sample.fractions},
        "steps": [{"decontaminate": {"against": [eval_texts]}}],
        "validation": {"share": 0},
        "tokenizer": {"pretrained": vocabulary},
        "annotations": False,
    }
    corpus = directory / "data" / compute_digest(sample.directory.name, vocabulary.name, eval_texts.name)
    work = corpus.with_suffix(".work")
    try:
        manifest = build(recipe, corpus, work=work, force=True, runner=runner or "in-process", progress=False)
    except EmptySourceError:
        raise _create_contamination_error(1.0) from None
    shutil.rmtree(work, ignore_errors=True)
    data = TrainingData(corpus, manifest, sample)
    if data.contaminated_fraction > MAX_CONTAMINATED_FRACTION:
        raise _create_contamination_error(data.contaminated_fraction)
    return data


def _create_contamination_error(fraction: float) -> UserError:
    return UserError(
        f"decontamination removes {fraction:.0%} of its text, so a model of the rest would not represent it; "
        "give --eval text that is held out from the arms"
    )
