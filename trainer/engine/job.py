"""The interface between the training loop and a pretraining or fine-tuning job."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor

from corpusmill.trainer.config.settings import TrainingSettings
from corpusmill.trainer.dataset import Batch
from corpusmill.trainer.families import Family
from corpusmill.trainer.nn.transformer import LanguageModel
from corpusmill.trainer.runs.run_directory import RunIdentity
from corpusmill.trainer.runtime.distributed import DistributedContext


@dataclass(frozen=True)
class MicroBatch:
    """The sequences of one forward pass on one rank."""

    batch: Batch
    rows: slice  # indexes this rank's sequences; empty for a dummy batch

    @property
    def is_dummy_batch(self) -> bool:
        """Whether the batch only keeps this rank's collective operations aligned with the others'."""
        return self.rows.start >= self.rows.stop


def split_micro_batches(row_count: int, max_rank_row_count: int, micro_batch_size: int) -> list[slice]:
    """Splits `row_count` sequences into as many micro-batches as the rank with `max_rank_row_count` has.

    Surplus slices are empty. Every rank needs the same count, because FSDP gathers weights in each forward pass.
    """
    return [
        slice(start, min(start + micro_batch_size, row_count))
        for start in range(0, max_rank_row_count, micro_batch_size)
    ]


class LossFunction(Protocol):
    """What the training loop needs of an objective."""

    @property
    def terms(self) -> Mapping[str, str]:
        """The batch key of each loss term's labels."""
        ...

    def count_targets(self, batch: Batch) -> list[int]:
        """Returns the number of labels of each term."""
        ...

    def compute_losses(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        """Returns each term, summed over its labels."""
        ...

    def get_memory_shape(self) -> tuple[int, ...] | None:
        """Returns the shape of one sequence's recurrent memory, or None."""
        ...


class BatchEvaluator(Protocol):
    """Runs the model in evaluation mode. TrainState implements it."""

    def compute_outputs(self, batches: Iterable[MicroBatch], rows: int) -> list[dict[str, Any]]:
        """Returns the objective's outputs for each of this rank's `batches` that is not a dummy."""

    def gather_weights(self) -> dict[str, Tensor]:
        """Returns the full weights on the primary rank, and nothing on the others. Every rank must call it."""


class Validator(Protocol):
    """Measures the model on held-out data."""

    def compute_metrics(self, state: BatchEvaluator, is_last: bool) -> dict[str, Any]:
        """Returns `validation_loss` and other metrics for metrics.jsonl, or nothing if no data is held out."""


class TrainingJob(ABC):
    """The model, data and objective of a run.

    Steps count from 1. Each rank has its own instance, and all instances return the same results.
    """

    command: ClassVar[str]
    is_pretraining: ClassVar[bool] = False  # implies static batch shapes, and a model that builds on the meta device
    has_unused_parameters: ClassVar[bool] = False  # whether a step may leave some parameters without a gradient

    family: Family
    out: Path
    settings: TrainingSettings

    @property
    @abstractmethod
    def objective(self) -> LossFunction:
        """The loss that the job minimizes."""

    @cached_property
    def meta_model(self) -> LanguageModel:
        """The model on the meta device, for estimates of memory and FLOPs."""
        with torch.device("meta"):
            return self.build_model()

    def copy_with_micro_batch_size(self, micro_batch_size: int) -> Self:
        """Returns a copy that shares this job's cached values. run.json keeps the original setting."""
        job = copy.copy(self)
        job.settings = self.settings.replace(micro_batch_size=micro_batch_size)
        return job

    @abstractmethod
    def build_model(self) -> LanguageModel:
        """Returns a new model."""
        ...

    @abstractmethod
    def initialize_model(self, model: LanguageModel) -> None:
        """Sets the initial weights of a new run's `model`."""

    @abstractmethod
    def build_batches(self, step: int, rows: range, max_rank_row_count: int) -> list[MicroBatch]:
        """Returns the sequences at `rows` of `step` as micro-batches. They depend only on the seed and `step`."""

    def count_flops_per_token(self, model: LanguageModel) -> int:
        """Returns the FLOPs of a forward and backward pass of `model` under this job's objective."""
        return model.count_flops_per_token()

    @abstractmethod
    def compute_totals(self, step: int, flops_per_token: int) -> dict[str, int]:
        """Returns the `tokens` and `flops` of all steps up to and including `step`."""

    def count_tokens(self, batches: Sequence[MicroBatch]) -> int | None:
        """Returns the exact tokens in `batches` if `compute_totals` only estimates them, and otherwise None."""
        return None

    @abstractmethod
    def list_documents(self, step: int) -> list[tuple[str, list[str]]]:
        """Returns the source and the document ids of each sequence of `step`."""

    @abstractmethod
    def create_validator(self, distributed: DistributedContext) -> Validator:
        """Returns this rank's validator."""
        ...

    @abstractmethod
    def describe_step(self) -> str:
        """Returns the size of a batch, for the message at the start of a run."""
        ...

    @abstractmethod
    def list_messages(self, is_new: bool) -> list[str]:
        """Returns the lines to print before the run starts or, unless `is_new`, resumes."""

    @abstractmethod
    def get_identity(self) -> RunIdentity:
        """Returns what must be unchanged for the run to resume."""
        ...

    @abstractmethod
    def get_run_files(self) -> dict[str, bytes]:
        """Returns, by name, the files that the model needs to read text: the tokenizer, and any lists."""

    def register_run(self, *, is_finished: bool) -> None:  # noqa: B027
        """Records beside the job's data that this run needs it, so that a rebuild does not delete it."""

    @abstractmethod
    def describe_other_data(self) -> str:
        """Returns the part of an error message that says how to resume a run that began on other data."""

    @abstractmethod
    def to_arguments(self) -> Any:
        """Returns JSON values from which `from_arguments` recreates this job in another process."""

    @classmethod
    @abstractmethod
    def from_arguments(cls, arguments: Any) -> "TrainingJob":
        """Recreates a job from the result of `to_arguments`."""
        ...
