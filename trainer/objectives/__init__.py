"""Pretraining objectives, which build batches and compute loss terms."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from corpusmill.corpus.annotations.stored import CorpusAnnotations
from corpusmill.corpus.manifest import Manifest, VocabularySummary
from corpusmill.corpus.storage.directories import Directory
from corpusmill.trainer.config.settings import TrainingSettings
from corpusmill.trainer.data.input_formats import InputFormat
from corpusmill.trainer.data.sample_reader import SampleReader, TrainingSample
from corpusmill.trainer.dataset import IGNORED, Batch, build_next_token_batch
from corpusmill.trainer.nn.transformer import LanguageModel

TOKENS = "tokens"  # the term that is reported as the validation loss, and whose labels are a batch's `targets`
MEMORY = "memory"  # in a batch, the recurrent memory from the previous window; among the losses, the updated one

ExampleArrays = dict[str, Any]  # one sequence of a batch, as NumPy arrays


@dataclass(frozen=True)
class TrainingCorpus:
    """A corpus, with the vocabulary and annotations that an objective uses."""

    directory: Directory
    manifest: Manifest
    vocabulary: VocabularySummary  # with an id for each role that the objective needs
    annotations: CorpusAnnotations | None
    tokenizer_json: bytes


class Objective[ModelT: LanguageModel]:
    """A pretraining task for models of type ModelT. No result may depend on which sequences share a micro-batch."""

    roles: ClassVar[tuple[str, ...]] = ()  # required special tokens; a missing one is added to the vocabulary
    terms: ClassVar[dict[str, str]] = {TOKENS: "targets"}  # maps each loss term to the batch key of its labels
    input_format: ClassVar[type[InputFormat]] = InputFormat  # formats a user's text like these batches
    has_full_rows = True  # whether every sequence has as many tokens of text as its window's stride
    target_fraction = 1.0  # of a sequence's positions, at which logits are computed

    def __init__(self, settings: TrainingSettings, corpus: TrainingCorpus) -> None:
        self.settings, self.corpus = settings, corpus
        self.config, self.length = settings.model, settings.model.length
        self.special_ids = corpus.vocabulary.special_ids

    @classmethod
    def get_required_annotations(cls, settings: TrainingSettings) -> tuple[str, ...]:
        """Returns the annotation types that the corpus must have."""
        return ()

    @classmethod
    def fit_settings(cls, settings: TrainingSettings, manifest: Manifest) -> TrainingSettings:
        """Returns `settings` with the sizes that the corpus determines, such as its number of languages."""
        return settings

    def get_window_schedule(self) -> tuple[int, int]:
        """Returns the stride of a sequence per step, and for how many steps it continues the same text."""
        return self.length, 1

    def list_padded_sources(self) -> Collection[str]:
        """Returns the sources whose rows each hold a part of one document, from `TrainingSample.select_chunk`."""
        return ()

    def count_text_tokens(self, batch: Batch | ExampleArrays) -> int | None:
        """Returns the tokens of a padded batch or row, without padding and separators. None if it has no padding."""
        if "attention_mask" not in batch:
            return None
        special_ids = [token for role, token in self.special_ids.items() if role not in ("mask", "unk")]
        return int(
            (np.asarray(batch["attention_mask"]) & np.isin(np.asarray(batch["inputs"]), special_ids, invert=True)).sum()
        )

    def measure_row_tokens(self, sample: TrainingSample) -> float:
        """Returns the tokens of text that one step reads of `sample`. Called only if `has_full_rows` is False."""
        return self.count_text_tokens(self.build_example(sample)) or 0

    def list_messages(self) -> list[str]:
        """Returns warnings to print before the run starts."""
        return []

    def initialize_model(self, model: ModelT) -> None:
        """Sets the weights of a new `model` that are derived from the corpus."""

    def get_corpus_lists(self) -> dict[str, Any]:
        """Returns the corpus-derived lists, such as words or entities, that are saved with the model as JSON."""
        return {}

    def build_example(self, sample: TrainingSample) -> ExampleArrays:
        """Returns the inputs and labels of `sample`."""
        raise NotImplementedError

    def build_batch(self, reader: SampleReader, step: int, rows: Sequence[int]) -> Batch:
        """Returns the sequences at `rows` of `step`, which counts from 0."""
        examples = reader.map_samples(self.build_example, [reader.get_sample(step, row) for row in rows])
        return {name: torch.from_numpy(np.stack([example[name] for example in examples])) for name in examples[0]}

    def compute_losses(self, model: ModelT, batch: Batch) -> dict[str, Tensor]:
        """Returns each term summed over its labels. The loop divides by the count over all ranks and micro-batches."""
        raise NotImplementedError

    def count_targets(self, batch: Batch) -> list[int]:
        """Returns the number of labels in `batch` for each of `terms`."""
        return [int((batch[label_key] != IGNORED).sum()) for label_key in self.terms.values()]

    def get_memory_shape(self) -> tuple[int, ...] | None:
        """Returns the shape of one sequence's recurrent memory, or None if there is none."""
        return None

    def count_unigrams(self, reader: SampleReader, sample_count: int) -> Tensor:
        """Returns the frequency of each target id in the first `sample_count` samples."""
        steps = range(reader.mixture.run_length)
        ids = torch.cat(
            [build_next_token_batch(reader.mixture.batch(step, range(sample_count)))["targets"] for step in steps]
        )
        return torch.bincount(ids[ids != IGNORED], minlength=self.corpus.vocabulary.size)


def add_special_roles(vocabulary: VocabularySummary, roles: Sequence[str]) -> VocabularySummary:
    """Returns `vocabulary` with a new id for each of `roles` that it lacks, as GPT-2's lacks a mask token."""
    missing = [role for role in roles if role not in vocabulary.special_ids]
    added = {role: vocabulary.size + index for index, role in enumerate(missing)}
    return VocabularySummary(vocabulary.kind, vocabulary.size + len(added), vocabulary.special_ids | added)
