"""Multi-head attention, with absolute or relative positions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from corpusmill.trainer.config.settings import ModelConfig
from corpusmill.trainer.nn.cache import LayerCache
from corpusmill.trainer.nn.masks import AttentionMask

_MAX_EAGER_KEY_COUNT = 512  # beyond it, the scores outgrow the CPU's caches and the other activations
_QUERY_BLOCK_SIZE, _MAX_QUERY_BLOCK_COUNT = 128, 4  # smaller or more blocks cost more than they skip


def can_use_flex_attention(config: ModelConfig, device: torch.device) -> bool:
    """Returns whether FlexAttention applies. It has no dropout, no CPU backward pass and no kernel for narrow heads."""
    head_width = config.effective_head_width
    return device.type == "cuda" and not config.dropout and head_width >= 16 and head_width % 8 == 0


def compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask_spec: AttentionMask, dropout: float, training: bool
) -> Tensor:
    """Scaled dot-product attention, by the fastest kernel that supports `mask_spec`.

    The inputs are (batch, heads, seq_len, head_width), and `keys` and `values` may have fewer heads than `queries`.
    Returns (batch, seq_len, heads * head_width).
    """
    head_width, group_size = queries.shape[3], queries.shape[1] // keys.shape[1]
    if mask_spec.block_mask is not None:
        from torch.nn.attention.flex_attention import flex_attention

        attended: Any = flex_attention(
            queries, keys, values, block_mask=mask_spec.block_mask, enable_gqa=group_size > 1
        )
        return attended.transpose(1, 2).flatten(2)
    if group_size > 1:  # the kernels that take a mask do not take groups
        keys, values = keys.repeat_interleave(group_size, 1), values.repeat_interleave(group_size, 1)
    if training and queries.is_cpu:
        return _compute_cpu_training_attention(queries, keys, values, mask_spec, dropout).flatten(2)
    if queries.is_cuda and (padding := -head_width % 8):  # CUDA's fused kernels need a multiple of 8
        queries, keys, values = (functional.pad(tensor, (0, padding)) for tensor in (queries, keys, values))
    attended = functional.scaled_dot_product_attention(
        queries, keys, values, mask_spec.allowed, dropout if training else 0.0, mask_spec.causal, scale=head_width**-0.5
    )
    return attended[..., :head_width].transpose(1, 2).flatten(2)


class Attention(nn.Module):
    """Multi-head self-attention with a fused query, key and value projection."""

    def __init__(self, config: ModelConfig, bias: bool = True) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, config.dropout
        self.query_key_value = nn.Linear(config.width, 3 * config.width, bias)
        self.output = nn.Linear(config.width, config.width, bias)

    def forward(
        self,
        states: Tensor,
        mask_spec: AttentionMask,
        cache: LayerCache | None = None,
        prefix_key_values: Tensor | None = None,
    ) -> Tensor:
        """Attends over `states`.

        `prefix_key_values`, (batch, count, 2 * hidden), precede the tokens' keys and values.
        """
        queries, keys, values = self.split_heads(self.query_key_value(states), 3)
        if prefix_key_values is not None:
            prefix_keys, prefix_values = self.split_heads(prefix_key_values, 2)
            keys, values = torch.cat([prefix_keys, keys], 2), torch.cat([prefix_values, values], 2)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        return self.attend_and_project(queries, keys, values, mask_spec)

    def split_heads(self, projected: Tensor, count: int) -> list[Tensor]:
        """Splits a fused projection into `count` tensors with a head dimension."""
        # (batch, seq_len, count * hidden) -> count x (batch, heads, seq_len, head_width)
        return [part.transpose(1, 2) for part in projected.unflatten(2, (count, self.heads, -1)).unbind(2)]

    def attend_and_project(self, queries: Tensor, keys: Tensor, values: Tensor, mask_spec: AttentionMask) -> Tensor:
        """Computes attention, and applies the output projection."""
        return self.output(compute_attention(queries, keys, values, mask_spec, self.dropout, self.training))


def _compute_cpu_training_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask_spec: AttentionMask, dropout: float
) -> Tensor:
    """Returns (batch, seq_len, heads, head_width). Under a causal mask, a block of queries skips all later keys.

    PyTorch's fused kernel skips keys only in blocks of 512.
    """
    length, mask = keys.shape[2], mask_spec.allowed
    is_short = length <= _MAX_EAGER_KEY_COUNT
    attend: Callable[..., Tensor] = functional.scaled_dot_product_attention
    if is_short and queries.dtype == torch.bfloat16:
        attend = _compute_eager_attention
    is_causal = (mask_spec.causal and is_short) or mask_spec.document_ids is not None
    if not is_causal or length < 2 * _QUERY_BLOCK_SIZE:
        return attend(queries, keys, values, mask, dropout, mask_spec.causal).transpose(1, 2)
    if mask is None:
        mask = torch.ones(length, length, dtype=torch.bool).tril()
    outputs, stop = [], 0
    for block in queries.chunk(min(_MAX_QUERY_BLOCK_COUNT, length // _QUERY_BLOCK_SIZE), 2):
        start, stop = stop, stop + block.shape[2]
        output = attend(block, keys[:, :, :stop], values[:, :, :stop], mask[..., start:stop, :stop], dropout, False)
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, 1)


def _compute_eager_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float, causal: bool
) -> Tensor:
    """Computes attention by explicit matrix products. In bf16 on a CPU they take under half the fused kernel's time."""
    scores = (queries * queries.shape[3] ** -0.5) @ keys.mT
    if causal:
        mask = torch.ones(scores.shape[2:], dtype=torch.bool).tril()
    if mask is not None:
        lowest = torch.finfo(scores.dtype).min  # finite, so that a fully masked query gives no NaN
        scores = scores + (mask.clamp(min=lowest) if mask.is_floating_point() else ~mask * lowest).to(scores.dtype)
    return functional.dropout(scores.softmax(3), dropout) @ values


@dataclass(frozen=True)
class RelativePositions:
    """The mask, distance and segment relation of each query-key pair. Each broadcasts to (batch, 1, queries, keys)."""

    allowed: Tensor
    distances: Tensor  # indices into `sinusoids`
    sinusoids: Tensor  # (distances, width)
    other_segment: Tensor | None = None


def compute_sinusoids(distances: Tensor, width: int) -> Tensor:
    """Returns the sinusoidal encoding of each of `distances`, as (distances, width)."""
    angles = distances[:, None] / 10_000 ** (torch.arange(0, width, 2, device=distances.device) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)[:, :width]  # an odd width drops the last cosine


class RelativeAttention(Attention):
    """Transformer-XL's attention. A score sums a content term, a distance term and, in XLNet, a segment term."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, bias=False)
        self.distance = nn.Linear(config.width, config.width, bias=False)

    def forward(  # type: ignore[override]
        self,
        states: Tensor,
        key_value_states: Tensor,
        relative_positions: RelativePositions,
        biases: Tensor,
        segments: Tensor | None = None,
        cache: LayerCache | None = None,
    ) -> Tensor:
        """Attends from `states` to `key_value_states`.

        `biases` has a query bias for each score term, and `segments` the embeddings of "same" and "other" segment.
        """
        query_weight, key_value_weight = self.query_key_value.weight.tensor_split([states.shape[2]])
        [queries] = self.split_heads(functional.linear(states, query_weight), 1)
        keys, values = self.split_heads(functional.linear(key_value_states, key_value_weight), 2)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        content_queries, distance_queries, *segment_queries = (
            queries + bias for bias in self._split_like(biases[:, None], queries)
        )
        [distance_keys] = self.split_heads(self.distance(relative_positions.sinusoids[None]), 1)
        score_shape = (*queries.shape[:3], keys.shape[2])
        scores = (distance_queries @ distance_keys.mT).gather(3, relative_positions.distances.expand(score_shape))
        if segments is not None and relative_positions.other_segment is not None:
            same, other = (segment_queries[0] @ self._split_like(segments[None], queries).mT).split(1, 3)
            scores = scores + torch.where(relative_positions.other_segment, other, same)
        scores = (scores * queries.shape[3] ** -0.5).masked_fill(~relative_positions.allowed, -torch.inf)
        return self.attend_and_project(content_queries, keys, values, AttentionMask(scores))

    def _split_like(self, vectors: Tensor, queries: Tensor) -> Tensor:
        return self.split_heads(vectors.to(queries.dtype), 1)[0]
