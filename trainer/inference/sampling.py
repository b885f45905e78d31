"""Selects the next token: greedy, or by temperature, top-k and top-p sampling."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import BeforeValidator, ValidationError
from torch import Tensor
from torch.nn import functional

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError
from corpusmill.trainer.config.validation import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Probability,
    Seed,
    TrainerSettings,
    describe_invalid_setting,
)

_NATIVE_RNG_DEVICE_TYPES = ("cuda",)  # other devices sample on the host, with NumPy's generator


def _parse_stop_strings(raw_value: str | Sequence[str]) -> tuple[str, ...]:
    stop_strings = tuple(wrap_in_list(raw_value))
    if "" in stop_strings:
        raise UserError("--stop is empty; give it the text to stop at")
    return stop_strings


StopStrings = Annotated[tuple[str, ...], BeforeValidator(_parse_stop_strings)]


class NoiseStream:
    """The random numbers of one generated text. They do not depend on the other texts in its batch."""

    def __init__(self, seed: Sequence[int]) -> None:
        self._rng = np.random.default_rng(seed)
        self._generator: torch.Generator | None = None

    def fill_exponential(self, buffer: Tensor) -> None:
        """Overwrites `buffer` with standard exponential variates, generated on its device."""
        if buffer.device.type not in _NATIVE_RNG_DEVICE_TYPES:
            self._rng.standard_exponential(out=buffer.numpy())
            return
        if self._generator is None:
            self._generator = torch.Generator(buffer.device).manual_seed(int(self._rng.integers(2**63)))
        buffer.exponential_(generator=self._generator)


class CommandOptions(TrainerSettings):
    """Keyword arguments that are also command-line options. An error names the option, as in --top-k."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Validates `options`, or raises UserError."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            message = describe_invalid_setting(error)
            raise UserError(re.sub(r"^\w+", lambda key: f"--{key[0].replace('_', '-')}", message)) from None


class SamplingSettings(CommandOptions):
    """How tokens are sampled, and when generation stops."""

    max_tokens: PositiveInt = 100
    temperature: NonNegativeFloat = 0.8  # 0 is greedy
    top_k: NonNegativeInt = 0  # the number of most probable tokens to sample from; 0 is all
    top_p: Probability = 1.0  # of those, only the smallest set with this total probability (the nucleus)
    seed: Seed = 0
    stop: StopStrings = ()  # the text ends before the first occurrence of any of these

    def select_tokens(self, logits: Tensor, noise_streams: Sequence[NoiseStream]) -> Tensor:
        """Selects a token for each row of `logits` (batch, vocabulary). On CUDA it does not synchronise the host.

        The selected token maximises logit + temperature * Gumbel noise. With inverse-CDF sampling, the rounding errors
        of the logits, which vary with the batch, would change about one token in a thousand even in float32.
        """
        if not self.temperature:
            return logits.argmax(1)
        if logits.device.type not in _NATIVE_RNG_DEVICE_TYPES:
            logits = logits.cpu().double()
        noise = torch.empty_like(logits, memory_format=torch.contiguous_format)
        for noise_stream, row_noise in zip(noise_streams, noise, strict=True):
            noise_stream.fill_exponential(row_noise)
        if not self.top_k and self.top_p == 1:
            return logits.sub(noise.log_(), alpha=self.temperature).argmax(1)
        top_logits, token_ids = self._filter_candidates(logits)
        scores = top_logits.sub(noise.gather(1, token_ids).log_(), alpha=self.temperature)
        return token_ids.gather(1, scores.argmax(1, keepdim=True)).squeeze(1)

    def _filter_candidates(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits and ids of the `top_k` tokens, with -inf for those outside the `top_p` nucleus."""
        candidate_count = min(self.top_k or logits.shape[1], logits.shape[1])
        if self.top_p == 1:
            return logits.topk(candidate_count)
        top_logits, token_ids = logits.topk(candidate_count) if self.top_k else (logits, None)
        temperature = max(self.temperature, torch.finfo(logits.dtype).tiny)
        probabilities = ((top_logits - top_logits.amax(1, keepdim=True)) / temperature).softmax(1)
        if logits.device.type not in _NATIVE_RNG_DEVICE_TYPES:
            # Tokens below this bound sum to less than 1 - top_p, so a CPU need not sort them.
            candidate_count = int((probabilities >= (1 - self.top_p) / candidate_count / 2).sum(1).max())
        probabilities, order = probabilities.topk(candidate_count)
        is_excluded = functional.pad(probabilities.cumsum(1) >= self.top_p, (1, -1))
        top_logits = top_logits.gather(1, order).masked_fill_(is_excluded, -torch.inf)
        return top_logits, order if token_ids is None else token_ids.gather(1, order)
