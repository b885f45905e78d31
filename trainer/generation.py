"""Generates text with a trained model."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from corpusmill.trainer.config.validation import PositiveInt, parse_number
from corpusmill.trainer.inference.capabilities import check_capability
from corpusmill.trainer.inference.decoding import Continuation, generate_tokens
from corpusmill.trainer.inference.networks import get_causal_network, get_device
from corpusmill.trainer.inference.sampling import SamplingSettings
from corpusmill.trainer.models import PretrainedModel, open_model
from corpusmill.trainer.models.pretrained import create_input_format
from corpusmill.trainer.nn.protocols import CausalLM
from corpusmill.trainer.runtime.progress import print_message

CPU_BATCH_SIZE, MAX_CUDA_BATCH_SIZE = 16, 256
_MAX_CUDA_BATCH_TOKENS = 2**16
_CHUNK_BATCH_COUNT = 16  # sorted together: enough to group similar lengths, and few enough for steady output


def generate(model: str | Path | PretrainedModel, prompt: str, **options: Any) -> str:
    """Continues a prompt, up to a stop token, a stop string or `max_tokens`.

    Args:
        model: A run, an export, a Hugging Face directory or name, or an opened model.
        prompt: The text to continue. An empty one starts a new document.
        **options: `max_tokens` (100), `temperature` (0.8; 0 is greedy), `top_k` (0, for all tokens), `top_p` (1),
            `seed` (0), `stop` (one string or several) and `precision` ("bf16" or "float32"). GPTSAN takes `prefix`
            and `spout`, and XLM `language`.

    Returns:
        The generated text, without the prompt.
    """
    return "".join(stream(model, prompt, **options))


def stream(model: str | Path | PretrainedModel, prompt: str, **options: Any) -> Iterator[str]:
    """Generates the same text as `generate`, incrementally. Invalid arguments raise before the iteration starts.

    Args:
        model: A run, an export, a Hugging Face directory or name, or an opened model.
        prompt: The text to continue.
        **options: As for `generate`.

    Returns:
        An iterator over chunks of the text, each of complete characters.
    """
    network, continuations = _prepare_generation(model, [prompt], 1, **options)
    continuation = next(continuations)

    def yield_text() -> Iterator[str]:
        for _ in generate_tokens(network, [continuation]):
            text, continuation.text_chunks = "".join(continuation.text_chunks), []
            if text:
                yield text

    return yield_text()


def generate_many(model: str | Path | PretrainedModel, prompts: Sequence[str], **options: Any) -> list[str]:
    """Continues several prompts, in batches.

    Args:
        model: A run, an export, a Hugging Face directory or name, or an opened model.
        prompts: The texts to continue.
        **options: As for `generate`, with `samples`, the number of texts for each prompt (1), and `batch_size`.

    Returns:
        The samples for the first prompt, then those for the second, and so on.
    """
    return list(iterate_generated_texts(model, prompts, **options))


def iterate_generated_texts(
    model: str | Path | PretrainedModel,
    prompts: Sequence[str],
    *,
    samples: int = 1,
    batch_size: int | None = None,
    **options: Any,
) -> Iterator[str]:
    """Yields the texts of `generate_many` as they are finished, in the same order."""
    batch_size = None if batch_size is None else parse_number(PositiveInt, batch_size, "--batch-size")
    network, continuations = _prepare_generation(
        model, prompts, parse_number(PositiveInt, samples, "--samples"), **options
    )
    requested_batch_size, is_cuda = batch_size, get_device(network).type == "cuda"
    max_batch_size = requested_batch_size or (MAX_CUDA_BATCH_SIZE if is_cuda else CPU_BATCH_SIZE)
    while chunk := list(islice(continuations, _CHUNK_BATCH_COUNT * max_batch_size)):
        ordered, batch_size = sorted(chunk, key=lambda continuation: len(continuation.window)), max_batch_size
        if is_cuda and not requested_batch_size:
            memory_bytes = torch.cuda.get_device_properties(get_device(network)).total_memory
            batch_size = compute_cuda_batch_size(ordered[-1], memory_bytes)
        for start in range(0, len(ordered), batch_size):
            deque(generate_tokens(network, ordered[start : start + batch_size]), 0)
        yield from ("".join(continuation.text_chunks) for continuation in chunk)


def compute_cuda_batch_size(longest_continuation: Continuation, memory_bytes: int) -> int:
    """Returns how many sequences like `longest_continuation` fit in an eighth of a GPU's `memory_bytes`."""
    model_config = longest_continuation.input_format.model.shape
    # float32 keys and values, and one layer's activations.
    bytes_per_token = model_config.width * (8 * model_config.layers + 64)
    token_count = min(_MAX_CUDA_BATCH_TOKENS, memory_bytes // 8 // bytes_per_token)
    sequence_length = min(
        longest_continuation.input_format.window,
        len(longest_continuation.window) + longest_continuation.remaining_token_count,
    )
    return max(1, min(MAX_CUDA_BATCH_SIZE, token_count // sequence_length))


def _prepare_generation(
    model: str | Path | PretrainedModel,
    prompts: Sequence[str],
    samples: int,
    prefix: str | None = None,
    spout: str | Sequence[float] | None = None,
    language: str | None = None,
    precision: str | None = None,
    **options: Any,
) -> tuple[CausalLM, Iterator[Continuation]]:
    sampling, model = SamplingSettings.from_options(options), open_model(model)
    check_capability(model, "generate")
    input_format = create_input_format(model, prefix=prefix, spout=spout, language=language)
    encoded, capacity = [input_format.encode(prompt).ids for prompt in prompts], input_format.decoding_capacity
    if excess_lengths := [len(ids) for ids in encoded if len(ids) > capacity]:
        description = (
            f"the prompt has {excess_lengths[0]:,}"
            if len(prompts) == 1
            else f"{len(excess_lengths):,} prompts have up to {max(excess_lengths):,}"
        )
        print_message(f"{description} tokens, and the model sees only the last {capacity:,}")
    continuations = (
        Continuation(input_format, sampling, ids, sample_index) for ids in encoded for sample_index in range(samples)
    )
    return get_causal_network(model, precision), continuations
