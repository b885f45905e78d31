"""Estimates a run's peak memory on each device, and chooses the micro-batch size from it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import nn

from corpusmill.trainer.config.settings import TrainingSettings
from corpusmill.trainer.engine.job import TrainingJob
from corpusmill.trainer.engine.optimizers import count_moment_elements
from corpusmill.trainer.nn.attention import Attention, RelativeAttention
from corpusmill.trainer.nn.compilation import should_compile
from corpusmill.trainer.nn.layers import LayerStack
from corpusmill.trainer.nn.losses import choose_chunk_count
from corpusmill.trainer.nn.switch import Experts
from corpusmill.trainer.nn.transformer import LanguageModel, Transformer, list_sublayers
from corpusmill.trainer.objectives import Objective
from corpusmill.trainer.runtime.hardware import get_memory_bytes, should_use_bf16

USABLE_MEMORY_FRACTION = 0.85  # the rest is for the estimate's error, fragmentation and the CUDA context
_CPU_MICRO_BATCH_TOKENS = 2**13
_GPU_MICRO_BATCH_STATES = 2**26  # tokens times width, beyond which a GPU gains nothing
_EAGER_ACTIVATION_FACTOR = 1.3  # eager mode also keeps intermediates that the compiler recomputes
_BYTES_PER_ATTENTION_SCORE = 12  # where no fused kernel applies


@dataclass(frozen=True)
class MemoryEstimator:
    """The memory of one rank of a pretraining job. `model` is on the meta device."""

    job: TrainingJob
    model: LanguageModel
    settings: TrainingSettings
    device: torch.device
    world_size: int

    @classmethod
    def from_job(cls, job: TrainingJob, device: torch.device, world_size: int) -> "MemoryEstimator":
        """Returns an estimator for one of `world_size` ranks that run `job` on `device`."""
        return cls(job, job.meta_model, job.settings, device, world_size)

    @property
    def rank_row_count(self) -> int:
        """The sequences per step on the rank that has the most."""
        return -(-self.settings.batch_size // self.world_size)

    @property
    def flops(self) -> int:
        """The FLOPs of the whole run, over all ranks."""
        return self.job.compute_totals(self.settings.steps, self.job.count_flops_per_token(self.model))["flops"]

    @property
    def compiled(self) -> bool:
        """Whether the model would be compiled."""
        return should_compile(self.settings, self.device, self.flops / self.world_size, self.model.has_static_shapes)

    @property
    def usable_bytes(self) -> float:
        """A GPU's memory, or this rank's part of the main memory, less a margin."""
        sharing_ranks = 1 if self.device.type == "cuda" else self.world_size
        return USABLE_MEMORY_FRACTION * get_memory_bytes(self.device) / sharing_ranks

    def choose_micro_batch_size(self) -> int:
        """Returns the `micro_batch_size` setting or, if it is 0, the largest useful size that fits."""
        config, row_count = self.settings.model, self.rank_row_count
        if self.settings.micro_batch_size:
            return min(self.settings.micro_batch_size, row_count)
        tokens = _GPU_MICRO_BATCH_STATES // config.width if self.device.type == "cuda" else _CPU_MICRO_BATCH_TOKENS
        size = max(1, min(row_count, tokens // config.length))
        while size > 1 and self.estimate_peak_bytes(size) > self.usable_bytes:
            size = size * 7 // 8
        # Micro-batches of one size are compiled once.
        return next((divisor for divisor in range(size, size // 2, -1) if row_count % divisor == 0), size)

    def estimate_peak_bytes(self, micro_batch_size: int) -> float:
        """Returns the most bytes that tensors hold at once. The peak is at the loss, or at the end of backward."""
        parameter_count, tokens = self.model.count_parameters(), micro_batch_size * self.settings.model.length
        optimizer_bytes = 4 * count_moment_elements(self.model, self.settings)
        temporary_bytes = tokens * self._estimate_activation_bytes() + self._estimate_loss_bytes(tokens)
        if self.settings.sharded and self.world_size > 1:
            unit_sizes = [sum(weight.numel() for weight in unit.parameters()) for unit in list_sublayers(self.model)]
            gathered_bytes = 8 * (parameter_count - sum(unit_sizes)) + 12 * max(unit_sizes, default=0)
            return (8 * parameter_count + optimizer_bytes) / self.world_size + gathered_bytes + temporary_bytes
        if should_use_bf16(self.settings, self.device):
            temporary_bytes += 2 * parameter_count
        gradient_bytes = 4 * parameter_count
        keeps_gradients = micro_batch_size < self.rank_row_count or self.world_size > 1
        persistent_bytes = 4 * parameter_count + optimizer_bytes + gradient_bytes * keeps_gradients
        # A compiled backward pass returns all of its gradients at once.
        return persistent_bytes + max(temporary_bytes, gradient_bytes * (self.compiled or not keeps_gradients))

    def is_within_memory(self) -> bool:
        """Returns whether the run fits with the micro-batch size that would be chosen."""
        return self.estimate_peak_bytes(self.choose_micro_batch_size()) <= self.usable_bytes

    def suggest_settings(self) -> str:
        """Returns the least change that makes the run fit, as advice for a message."""
        automatic = self.settings.replace(micro_batch_size=0)
        candidates = [automatic.replace(sharded=self.settings.sharded or self.world_size > 1)]
        candidates = [automatic, *candidates, candidates[0].replace(recompute=True)]
        estimators = [replace(self, settings=settings) for settings in candidates]
        if self.device.type == "cuda":
            lowest_memory = automatic.replace(sharded=True, recompute=True)
            sizes = [2**power for power in range(1, 11) if self.world_size < 2**power <= automatic.batch_size]
            estimators += [replace(self, settings=lowest_memory, world_size=size) for size in sizes]
        first_fitting = next(filter(MemoryEstimator.is_within_memory, estimators), None)
        if first_fitting is None:
            return "choose a smaller --size, model.width, model.layers or model.length"
        changes = [
            name
            for name in ("sharded", "recompute")
            if getattr(first_fitting.settings, name) > getattr(automatic, name)
        ]
        options = [f"--set {name}=true" for name in changes]
        if self.settings.micro_batch_size:
            options.append(f"--set micro_batch_size={first_fitting.choose_micro_batch_size()}")
        gpus = [f"on {first_fitting.world_size} GPUs"] * (first_fitting.world_size != self.world_size)
        return " ".join(["it fits", *gpus, *["with"] * bool(options), *options])

    @property
    def _element_bytes(self) -> int:
        return 2 if should_use_bf16(self.settings, self.device) else 4

    def _estimate_activation_bytes(self) -> float:
        """Returns what the backward pass keeps of each token."""
        config = self.settings.model
        stacks = [module for module in self.model.modules() if isinstance(module, LayerStack)]
        if not stacks:
            return self._estimate_module_bytes(self.model)
        sublayer_lists = [layers for stack in stacks for layers in (stack.attention, stack.feed_forward) if layers]
        layer_bytes = sum(self._estimate_module_bytes(layers[0]) for layers in sublayer_lists)
        if self.settings.recompute:  # each sublayer's input, and the layer that is being recomputed
            return 2 * config.layers * config.width * self._element_bytes + layer_bytes
        return config.layers * layer_bytes

    def _estimate_module_bytes(self, root: nn.Module) -> float:
        """Counts the input and the output of each matrix product, and attention scores that are materialized."""
        config, element_count, score_count = self.settings.model, 0, 0
        for module in root.modules():
            if isinstance(module, nn.Linear):
                element_count += module.in_features + module.out_features
            elif isinstance(module, Experts):
                element_count += 2 * sum(module.inputs.shape[1:])
            elif isinstance(module, RelativeAttention):
                score_count += config.heads * (config.length + getattr(config, "memory", 0))
            elif isinstance(module, Attention) and config.dropout and self.device.type == "cpu":
                score_count += config.heads * config.length
        factor = 1 if self.compiled else _EAGER_ACTIVATION_FACTOR
        return factor * element_count * self._element_bytes + score_count * _BYTES_PER_ATTENTION_SCORE

    def _estimate_loss_bytes(self, tokens: int) -> float:
        """Returns the bytes of one chunk of logits, and of the output matrix's gradient and copies."""
        if not isinstance(self.model, Transformer):
            return 0
        weight = self.model.output_weight
        if isinstance(self.job.objective, Objective):
            tokens = math.ceil(tokens * self.job.objective.target_fraction)
        chunk_rows = tokens / choose_chunk_count(tokens, weight.shape, self.device)
        return chunk_rows * len(weight) * self._element_bytes + 8 * weight.numel()


def format_bytes(byte_count: float) -> str:
    """Returns `byte_count` in GiB, for a message."""
    return f"{byte_count / 2**30:,.{1 if byte_count > 2**30 else 3}f} GiB"
