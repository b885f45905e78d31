"""Pretrains a model on a corpus, and writes a run directory."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from corpusmill.trainer.engine.launcher import run_job
from corpusmill.trainer.pretraining.job import PretrainingJob
from corpusmill.trainer.pretraining.planning import plan_training
from corpusmill.trainer.runs.checkpoints import find_latest_checkpoint


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of `train`. Losses are in nats per token.

    The validation and unigram losses are None, or empty, if the corpus has no validation split.
    """

    run: Path
    steps: int
    loss: float  # the training loss of the last step
    validation_loss: float | None
    unigram_loss: float | None
    validation_loss_by_source: dict[str, float]
    unigram_loss_by_source: dict[str, float]

    def __str__(self) -> str:
        lines = [f"{self.run}: {self.steps:,} steps, training loss {self.loss:.3f}"]
        if self.validation_loss is None:
            return f"{lines[0]}; the corpus holds no documents out, so there is no validation loss"
        lines.append(f"validation loss {self.validation_loss:.3f} (unigram model: {self.unigram_loss:.3f})")
        for name, loss in self.validation_loss_by_source.items():
            lines.append(f"  {name}: {loss:.3f} (unigram model: {self.unigram_loss_by_source[name]:.3f})")
        return "\n".join(lines)


def train(
    family: str,
    data: str | Path | None,
    out: str | Path,
    *,
    size: str | None = None,
    init: str | Path | None = None,
    branch: str | Path | None = None,
    steps: int | None = None,
    tokens: float | None = None,
    epochs: float | None = None,
    nproc: int = 1,
    config: str | Path | None = None,
    overrides: Iterable[str] = (),
) -> TrainingResult:
    """Pretrains a model, or resumes the run in `out` if that has the same settings and data.

    On SIGTERM or Ctrl-C it saves a checkpoint and raises KeyboardInterrupt.

    Args:
        family: The model family, such as "llama" or "bert".
        data: The corpus: a directory or an object-store URL. It may be None with `branch`.
        out: The run directory, for checkpoints and metrics.
        size: "tiny" (the default), "small" or a published size of the family.
        init: A run, an export or a Hugging Face model. It gives the initial weights, the model's dimensions and,
            unless there is a `size`, the other settings.
        branch: A checkpoint directory to continue as a new run, whose learning rate decays until the last step.
        steps: The length of the run in optimizer steps. Give at most one of `steps`, `tokens` and `epochs`.
        tokens: The length of the run in tokens.
        epochs: The length of the run as a multiple of the corpus's tokens.
        nproc: The number of processes on this machine, one for each GPU.
        config: A YAML file of settings.
        overrides: Assignments such as "model.layers=4" or "suite=core", which take precedence over `config`.

    Returns:
        The run directory, its number of steps and its final losses.
    """
    job = plan_training(
        family,
        data,
        out,
        size=size,
        init=init,
        branch=branch,
        steps=steps,
        tokens=tokens,
        epochs=epochs,
        config=config,
        overrides=overrides,
    )
    _ = job.suite_tracker  # a wrong name or a failed download stops the run before it writes anything
    run_job(job, nproc)
    return _load_result(job)


def _load_result(job: PretrainingJob) -> TrainingResult:
    checkpoint = find_latest_checkpoint(job.out)
    assert checkpoint, "a finished run ends with a checkpoint"
    metrics = checkpoint.load_metrics()
    return TrainingResult(
        job.out,
        metrics["step"],
        metrics["loss"],
        metrics.get("validation_loss"),
        metrics.get("unigram_loss"),
        metrics.get("validation_loss_by_source", {}),
        metrics.get("unigram_loss_by_source", {}),
    )
