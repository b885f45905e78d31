"""Masked language modelling, alone or beside a task on a pair of segments."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import ClassVar

import numpy as np
from torch import Tensor

from corpusmill.corpus.annotations.stored import SENTENCE
from corpusmill.trainer.config.settings import TrainingSettings
from corpusmill.trainer.data.sample_reader import TrainingSample
from corpusmill.trainer.data.sequences import (
    SPECIAL,
    TokenSequence,
    build_special_sequence,
    concatenate_sequences,
    pad_array,
)
from corpusmill.trainer.dataset import IGNORED, Batch
from corpusmill.trainer.nn.heads import compute_class_loss, gather_hidden_states
from corpusmill.trainer.nn.transformer import Transformer
from corpusmill.trainer.objectives import TOKENS, ExampleArrays, Objective, TrainingCorpus, masking

_SHORT_PAIR_PROBABILITY = 0.1
_MAX_STRADDLING_FRACTION = 0.02


class MaskedObjective[ModelT: Transformer](Objective[ModelT]):
    """Masked language modelling on `[CLS] text [SEP]`, from one document."""

    roles: ClassVar[tuple[str, ...]] = ("cls", "sep", "pad", "mask")
    has_full_rows = False
    target_fraction = masking.MASKED_FRACTION
    masks_words: ClassVar[bool] = False
    masks_spans: ClassVar[bool] = False  # if True, the budget is met exactly and each span is corrupted as a unit

    def __init__(self, settings: TrainingSettings, corpus: TrainingCorpus) -> None:
        super().__init__(settings, corpus)
        self.corrupt_tokens = masking.TokenCorrupter(corpus.vocabulary)
        self.max_target_count = math.ceil(masking.MASKED_FRACTION * self.length)

    @classmethod
    def get_required_annotations(cls, settings: TrainingSettings) -> tuple[str, ...]:
        """Requires word and sentence boundaries."""
        return ("boundaries",)

    def list_padded_sources(self) -> Collection[str]:
        """Returns all sources."""
        return self.corpus.manifest.sources

    def list_messages(self) -> list[str]:
        """Warns of sources whose tokens often cross word boundaries, if whole words are masked."""
        assert self.corpus.annotations
        return [
            f"warning: {fraction:.0%} of the tokens of {source} hold parts of two words, so masking whole words is not "
            "exact there; `tokenizer: {kind: wordpiece}` has no such tokens"
            for source, fraction in self.corpus.annotations.summary.straddling.items()
            if self.masks_words and fraction > _MAX_STRADDLING_FRACTION
        ]

    def choose_selector(self, rng: np.random.Generator) -> masking.SpanSelector:
        """Returns the function that proposes the spans to mask in one sequence."""
        return masking.propose_words if self.masks_words else masking.propose_tokens

    def build_example(self, sample: TrainingSample) -> ExampleArrays:
        """Masks a chunk of one document."""
        document, start = sample.select_chunk(self.length - 2)
        return self.apply_masking(self.add_special_tokens(document.read_tokens(start, self.length - 2)), sample.rng)

    def add_special_tokens(self, *segments: TokenSequence) -> TokenSequence:
        """Returns `segments` with [CLS] before them and [SEP] after each."""
        return concatenate_sequences(
            build_special_sequence(self.special_ids["cls"]),
            *(part for segment in segments for part in (segment, build_special_sequence(self.special_ids["sep"]))),
        )

    def build_segment_ids(self, *segments: TokenSequence) -> np.ndarray:
        """Returns the padded segment id of each token. [SEP] belongs to the segment that it ends."""
        lengths = [len(segment) + 1 + (index == 0) for index, segment in enumerate(segments)]
        return pad_array(np.arange(len(segments)).repeat(lengths), self.length)

    def apply_masking(self, sequence: TokenSequence, rng: np.random.Generator) -> ExampleArrays:
        """Selects and corrupts tokens. Only those are listed as targets, so that no other logits are computed."""
        sequence = replace(
            sequence, flags=sequence.flags | SPECIAL * (sequence.tokens == self.special_ids.get("unk", -1))
        )
        fraction = masking.MASKED_FRACTION * len(sequence)
        budget = math.ceil(fraction) if self.masks_spans else max(1, round(fraction))
        is_target = masking.select_targets(
            sequence, self.choose_selector(rng), rng, budget, can_truncate_span=self.masks_spans
        )
        return {
            "inputs": pad_array(
                self.corrupt_tokens(sequence.tokens, is_target, rng, self.masks_spans),
                self.length,
                self.special_ids["pad"],
            ),
            "attention_mask": np.arange(self.length) < len(sequence),
            "target_positions": pad_array(np.flatnonzero(is_target), self.max_target_count),
            "targets": pad_array(sequence.tokens[is_target], self.max_target_count, IGNORED),
        }

    def compute_losses(self, model: ModelT, batch: Batch) -> dict[str, Tensor]:
        """Encodes `batch`, and applies the heads."""
        return self.compute_head_losses(model, self.compute_hidden_states(model, batch), batch)

    def compute_hidden_states(self, model: ModelT, batch: Batch) -> Tensor:
        """Returns the final hidden states of `batch`."""
        return model(batch["inputs"], attention_mask=batch["attention_mask"], extra_ids=batch)

    def compute_head_losses(self, model: ModelT, states: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Returns each loss term, from the final hidden `states`."""
        return {
            TOKENS: model.compute_vocabulary_loss(
                gather_hidden_states(states, batch["target_positions"]), batch["targets"]
            )
        }


class MaskedPairObjective[ModelT: Transformer](MaskedObjective[ModelT]):
    """Masking and next-sentence prediction on `[CLS] A [SEP] B [SEP]`.

    Label 1 means that B is from another document.
    """

    terms: ClassVar = MaskedObjective.terms | {"pair": "pair"}

    def build_example(self, sample: TrainingSample) -> ExampleArrays:
        """Masks a pair of segments, and adds the segment ids and the pair's label."""
        first, second, label = self.sample_pair(sample)
        pair_arrays = {"segments": self.build_segment_ids(first, second), "pair": np.int64(label)}
        return self.apply_masking(self.add_special_tokens(first, second), sample.rng) | pair_arrays

    def sample_pair(self, sample: TrainingSample) -> tuple[TokenSequence, TokenSequence, int]:
        """Returns two segments and their label, which is IGNORED if no negative example exists."""
        count = self.sample_pair_length(sample.rng)
        document, start = sample.select_chunk(count)
        first, second = split_sequence(document.read_tokens(start, count), sample.rng)
        other, position = sample.sample_other_position(document)
        if other.key == document.key or not len(second) or not len(other):
            return first, second, IGNORED
        second = second[: len(other)]
        return (
            (first, second, 0)
            if sample.rng.random() < 0.5
            else (first, other.read_negative_segment(position, second), 1)
        )

    def sample_pair_length(self, rng: np.random.Generator) -> int:
        """Returns the total tokens of a pair: usually the maximum, and sometimes a uniform random length."""
        max_length = self.length - 3
        return int(rng.integers(2, max_length + 1)) if rng.random() < _SHORT_PAIR_PROBABILITY else max_length

    def compute_head_losses(self, model: ModelT, states: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Adds the loss of the pair's label."""
        assert model.pooler
        return super().compute_head_losses(model, states, batch) | {
            "pair": compute_class_loss(model.pooler(states), batch["pair"])
        }


def read_complete_sentences(sample: TrainingSample, count: int, min_sentences: int) -> TokenSequence:
    """Returns up to `count` tokens that end at a sentence boundary, if at least `min_sentences` then remain.

    A truncated sentence would reveal which of the shuffled segments was last.
    """
    document, start = sample.select_chunk(count)
    sequence = document.read_tokens(start, count + 1)
    stops = sequence[1:].find_starts(SENTENCE) + 1
    can_truncate = len(sequence) > count and len(stops) >= min_sentences and stops[-1] > count // 2
    return sequence[: stops[-1] if can_truncate else count]


def split_sequence(sequence: TokenSequence, rng: np.random.Generator) -> tuple[TokenSequence, TokenSequence]:
    """Splits `sequence` at a random sentence boundary or, if it has none, at a word boundary."""
    split_offsets = sequence[1:].find_starts(SENTENCE) + 1
    split_offsets = split_offsets if len(split_offsets) else masking.find_word_boundaries(sequence)[1:-1]
    split_offset = int(rng.choice(split_offsets)) if len(split_offsets) else len(sequence)
    return sequence[:split_offset], sequence[split_offset:]
