"""The options that `ablate` and `mix` share, and the small model that suits a number of tokens."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from corpusmill.corpus.config.overrides import apply_overrides
from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.config.token_budget import parse_token_count
from corpusmill.corpus.errors import UserError
from corpusmill.trainer.config.settings import TrainingSettings
from corpusmill.trainer.config.validation import PositiveInt, parse_settings
from corpusmill.trainer.families import load_family
from corpusmill.trainer.inference.sampling import CommandOptions

FAMILY = "modern"
MIN_STEPS = 8

TokenCount = Annotated[int, BeforeValidator(parse_token_count)]


class _ProxySize(NamedTuple):
    """The default model for runs of fewer than `max_tokens` tokens: a size of FAMILY, with `changes`."""

    max_tokens: float
    vocab_size: int
    size: str
    changes: dict[str, Any]


# The vocabulary shrinks with the model, since the output layer would otherwise be most of the arithmetic.
_PROXY_SIZES = (
    _ProxySize(2e6, 2048, "tiny", {"model": {"width": 64, "heads": 2}, "learning_rate": 1.2e-2}),
    _ProxySize(2e7, 4096, "tiny", {"batch_size": 16}),
    _ProxySize(2e8, 8192, "small", {"model": {"layers": 4, "width": 256, "heads": 4, "length": 256}, "batch_size": 64}),
    _ProxySize(2e9, 16384, "small", {}),
    _ProxySize(math.inf, 32768, "124m", {}),
)
_RESERVED_SETTINGS = {
    "seed": "each run has its own; use --seeds",
    "steps": "use --tokens",
    "weights": "weights belong to the recipe; use --vary sources.NAME.weight=N",
    "weight_changes": "each run keeps the weights of its recipe",
}


class ExperimentSettings(CommandOptions):
    """The keyword arguments that `ablate` and `mix` share. docs/ablation.md describes each."""

    eval: Annotated[Sequence[str | Path], BeforeValidator(wrap_in_list)] = ()
    tokens: TokenCount = 1
    seeds: PositiveInt = 3
    size: str | None = None
    vocab_size: int | None = Field(None, ge=300, le=2**20)
    overrides: Annotated[Sequence[str], BeforeValidator(wrap_in_list)] = ()
    limit: PositiveInt | None = None
    task_data: str | Path | None = None
    workers: PositiveInt | None = None
    runner: str | Path | None = None
    progress: bool = True

    def get_vocab_size(self) -> int:
        """Returns the size of the shared vocabulary."""
        return self.vocab_size or self._get_proxy_size().vocab_size

    def create_training_settings(self) -> TrainingSettings:
        """Returns the settings of every run, apart from its seed and weights."""
        family, proxy_size = load_family(FAMILY), self._get_proxy_size()
        settings = family.get_size_settings(self.size or proxy_size.size)
        changes = apply_overrides({}, self.overrides)
        for key in changes.keys() & _RESERVED_SETTINGS:
            raise UserError(f"--set cannot change {key}: {_RESERVED_SETTINGS[key]}")
        settings = parse_settings(changes, settings if self.size else parse_settings(proxy_size.changes, settings))
        step_tokens = settings.batch_size * settings.model.length
        if self.tokens < MIN_STEPS * step_tokens:
            raise UserError(
                f"--tokens {self.tokens:,} is fewer than {MIN_STEPS} steps of {step_tokens:,} tokens, so no model "
                f"would learn from its corpus; give at least {MIN_STEPS * step_tokens:,}"
            )
        return settings.replace(steps=math.ceil(self.tokens / step_tokens), kept_checkpoints=1)

    def _get_proxy_size(self) -> _ProxySize:
        return next(size for size in _PROXY_SIZES if self.tokens < size.max_tokens)
