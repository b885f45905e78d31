"""Computes embedding vectors for texts.

Positions count through the family's input format, such as `[CLS] text [SEP]`, XLNet's `text <sep> <cls>` or GPTSAN's
`SOT text`. The last layer's state is taken after any final norm. An ELMo state has both directions side by side; its
layers are the word vectors and each LSTM, and its final state is their mean.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.trainer.data.input_formats import InputFormat, InputSequence
from corpusmill.trainer.dataset import Batch
from corpusmill.trainer.inference.mixed_precision import enter_inference_mode
from corpusmill.trainer.inference.networks import batch_by_length, get_inference_network, move_batch
from corpusmill.trainer.models import PretrainedModel, open_model
from corpusmill.trainer.models.pretrained import create_input_format
from corpusmill.trainer.nn.transformer import LanguageModel, compute_mean_state
from corpusmill.trainer.runtime.progress import print_message

POOLINGS = ("mean", "summary")
_CHUNK_TEXT_COUNT = 1024  # texts that are read and sorted together, which bounds the memory

EmbeddingChunk = tuple[list[str], np.ndarray]  # texts, and their vectors as a float32 (texts, width) array


def embed(model: str | Path | PretrainedModel, texts: str | Iterable[str], **options: Any) -> np.ndarray:
    """Computes an embedding vector for each text.

    Args:
        model: A run, an export, a Hugging Face directory or name, or an opened model.
        texts: One text or several. Only the start of a text that exceeds the model's window is read.
        **options: `pooling` is "mean", of the final hidden states, or "summary", the state that the family
            classifies by. `pos_vector` selects one position instead, counted from the end if negative, and
            concatenates every layer's state there. `precision` is "bf16" or "float32". GPTSAN takes `spout`, and XLM
            `language`.

    Returns:
        A float32 array: (width,) for one string, and otherwise (text count, width).
    """
    chunks = [vectors for _, vectors in embed_chunks(model, wrap_in_list(texts), **options)]
    if not chunks:
        raise UserError("there is no text to embed")
    return chunks[0][0] if isinstance(texts, str) else np.concatenate(chunks)


def embed_chunks(
    model: str | Path | PretrainedModel,
    texts: Iterable[str],
    *,
    pos_vector: int | None = None,
    pooling: str | None = None,
    precision: str | None = None,
    **options: Any,
) -> Iterator[EmbeddingChunk]:
    """Yields consecutive chunks of `texts` with their vectors, in bounded memory. `embed` describes the options."""
    if pooling and pooling not in POOLINGS:
        raise UserError(f"there is no pooling '{pooling}'; {suggest_choice(pooling, POOLINGS)}")
    if pooling and pos_vector is not None:
        raise UserError("--pos-vector takes one position, and so pools nothing; leave out --pooling")
    model = open_model(model)
    input_format, network = create_input_format(model, **options), get_inference_network(model, precision)
    position = input_format.default_pooling_position if pos_vector is None and not pooling else pos_vector
    remaining, text_count, truncated_count = iter(texts), 0, 0
    while chunk := list(islice(remaining, _CHUNK_TEXT_COUNT)):
        sequences = [input_format.build_plain_sequence(text) for text in chunk]
        for text_number, sequence in enumerate(sequences, text_count + 1):
            if position is not None and not -len(sequence) <= position < len(sequence):
                raise UserError(
                    f"--pos-vector is {position}, and text {text_number:,} has the positions 0 to {len(sequence) - 1}"
                )
        yield chunk, _embed_sequences(input_format, network, sequences, position, pooling)
        text_count, truncated_count = (
            text_count + len(sequences),
            truncated_count + sum(sequence.truncated_token_count > 0 for sequence in sequences),
        )
    if truncated_count:
        print_message(
            f"{truncated_count:,} of {text_count:,} texts were truncated to the model's {input_format.window:,} tokens"
        )


def _embed_sequences(
    input_format: InputFormat,
    network: LanguageModel,
    sequences: list[InputSequence],
    position: int | None,
    pooling: str | None,
) -> np.ndarray:
    order, vectors = [], []
    for indices in batch_by_length(range(len(sequences)), lambda index: len(sequences[index]), network):
        batch = move_batch(input_format.build_batch([sequences[index] for index in indices]), network)
        with enter_inference_mode(network):
            vectors.append(_pool_states(network, batch, position, pooling).float())
        order += indices
    return torch.cat(vectors).cpu().numpy()[np.argsort(order)]


def _pool_states(network: LanguageModel, batch: Batch, position: int | None, pooling: str | None) -> Tensor:
    if position is not None:
        positions = position % batch["attention_mask"].sum(1)
        return network.compute_layer_states(batch).take_along_dim(positions[:, None, None, None], 1).flatten(1)
    states = network.compute_hidden_states(batch).float()
    return (
        network.pool_hidden_states(states, batch)
        if pooling == "summary"
        else compute_mean_state(states, batch["attention_mask"])
    )
