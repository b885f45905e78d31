"""One rank's model and optimizer, and the computation of a training step."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, cast

import torch
import xxhash
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from corpusmill.corpus.mixing import get_rank_rows
from corpusmill.trainer.dataset import Batch
from corpusmill.trainer.engine.job import LossFunction, MicroBatch, TrainingJob
from corpusmill.trainer.engine.optimizers import make_optimizer
from corpusmill.trainer.nn.attention import can_use_flex_attention
from corpusmill.trainer.nn.compilation import should_compile
from corpusmill.trainer.nn.transformer import LanguageModel, list_sublayers
from corpusmill.trainer.objectives import MEMORY
from corpusmill.trainer.runs.checkpoints import Checkpoint
from corpusmill.trainer.runtime import fsdp
from corpusmill.trainer.runtime.deferred_initialization import InitializationRecorder
from corpusmill.trainer.runtime.distributed import DistributedContext
from corpusmill.trainer.runtime.hardware import seed_device, should_use_bf16


class _LossModule(nn.Module):
    """The model and its objective as one module, so that DDP, FSDP and torch.compile cover the loss too."""

    def __init__(self, model: LanguageModel, objective: LossFunction) -> None:
        super().__init__()
        self.model, self.objective = model, objective

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.objective.compute_losses(self.model, batch)


class TrainState:
    """The model, optimizer and recurrent memory of one rank: new, or restored from `checkpoint`."""

    def __init__(self, job: TrainingJob, distributed: DistributedContext, checkpoint: Checkpoint | None) -> None:
        settings, device = job.settings, distributed.device
        self._settings, self._distributed, self._objective = settings, distributed, job.objective
        self.rows = get_rank_rows(settings.batch_size, distributed.rank, distributed.world_size)
        self._memory = self._create_memory(len(self.rows))
        self.bf16 = should_use_bf16(settings, device)
        self._is_sharded = settings.sharded and distributed.has_process_group
        recorder = InitializationRecorder(draws_random_values=checkpoint is None)
        self.model = _build_initial_model(job, checkpoint, recorder if self._is_sharded else None)
        self.flops_per_token = job.count_flops_per_token(self.model)
        rank_flops = job.compute_totals(settings.steps, self.flops_per_token)["flops"] / distributed.world_size
        self.compiled = should_compile(settings, device, rank_flops, self.model.has_static_shapes)
        self.model.flex_attention = self.compiled and can_use_flex_attention(settings.model, device)
        self._training_module, self._validation_module = self._wrap_model(job.has_unused_parameters, recorder)
        # DDP's gradients are views of its buckets, and new ones would double their memory.
        self._keeps_gradients = (
            isinstance(self._training_module, DistributedDataParallel) and not job.has_unused_parameters
        )
        self.optimizer = make_optimizer(self.model, settings, distributed)
        if checkpoint:
            checkpoint.load_training_state(self._restore_training_state)

    def accumulate_gradients(self, step: int, batches: Sequence[MicroBatch]) -> tuple[Tensor, Tensor]:
        """Computes the clipped gradient of the mean loss over all ranks' batches, without waiting for the device.

        Returns this rank's contribution to the mean of each term of the loss, and the gradient's norm.
        """
        terms, distributed = self._objective.terms, self._distributed
        counts = [self._objective.count_targets(item.batch) for item in batches if not item.is_dummy_batch]
        local_counts = distributed.send_to_device([sum(term_counts) for term_counts in zip(*counts, strict=True)])
        scales = 1 / distributed.all_reduce(local_counts).clamp(min=1)
        # Dropout and jitter are drawn from (seed, step, rank), so a checkpoint needs no random state.
        seed_device(
            distributed.device, xxhash.xxh32_intdigest(f"{self._settings.seed} {step} {distributed.rank}".encode())
        )
        self.model.train()
        self.optimizer.zero_grad(set_to_none=not self._keeps_gradients)
        means, module = torch.zeros_like(scales), self._training_module
        for micro_batch in batches:
            defers_sync = isinstance(module, DistributedDataParallel) and micro_batch is not batches[-1]
            with cast(DistributedDataParallel, module).no_sync() if defers_sync else nullcontext():
                losses = self._run_micro_batch(module, micro_batch, self._memory)
                contributions = (
                    torch.stack([losses[term] for term in terms]) * scales * (not micro_batch.is_dummy_batch)
                )
                (contributions.sum() * distributed.world_size).backward()  # the ranks' gradients are averaged
            means += contributions.detach()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self._settings.max_gradient_norm or torch.inf)
        return means, fsdp.gather_full_tensor(norm)

    def update_weights(self, learning_rate: float) -> None:
        """Takes an optimizer step with `learning_rate`."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()

    @torch.no_grad()
    def compute_outputs(self, batches: Iterable[MicroBatch], rows: int) -> list[dict[str, Any]]:
        """Returns the objective's outputs for `batches` in evaluation mode, with a new memory of `rows` sequences."""
        self.model.eval()
        memory, outputs = self._create_memory(rows), []
        for micro_batch in batches:
            with torch.compiler.set_stance("force_eager") if self.compiled else nullcontext():
                output = self._run_micro_batch(self._validation_module, micro_batch, memory)
            if not micro_batch.is_dummy_batch:
                outputs.append({name: value.cpu() for name, value in output.items() if name != MEMORY})
        fsdp.reshard_root(self._validation_module)
        return outputs

    def gather_weights(self) -> dict[str, Tensor]:
        """Returns the full weights on the primary rank's CPU, and nothing on the others. Every rank must call it."""
        full_tensors = ((name, fsdp.gather_full_tensor(tensor)) for name, tensor in self.model.state_dict().items())
        return {name: tensor.cpu() for name, tensor in full_tensors if self._distributed.is_primary}

    def collect_state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Returns the weights, and this rank's part of the optimizer state and memory. Every rank must call it."""
        training_state = {
            f"{name}/{moment}": value
            for name, parameter in self._list_optimized_parameters()
            for moment, value in self.optimizer.state.get(parameter, {}).items()
        }
        if self._memory is not None:  # by global row, so that any number of ranks can resume from it
            training_state[MEMORY] = self._distributed.gather_rows(self._memory, self.rows, self._settings.batch_size)
        return self.model.state_dict(), fsdp.collect_local_shards(training_state, self._distributed)

    def _restore_training_state(self, training_state: dict[str, list[Tensor]]) -> None:
        if self._memory is not None:
            self._memory.copy_(training_state.pop(MEMORY)[0][self.rows.start : self.rows.stop])
        parameters = {
            name: (index, parameter) for index, (name, parameter) in enumerate(self._list_optimized_parameters())
        }
        state: dict[int, dict[str, Tensor]] = {}
        for key, shards in training_state.items():
            name, _, moment = key.rpartition("/")
            index, parameter = parameters[name]
            state.setdefault(index, {})[moment] = fsdp.reshard_optimizer_state(parameter, shards, self._distributed)
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})

    def _list_optimized_parameters(self) -> list[tuple[str, Tensor]]:
        """Returns the named parameters in the order of the optimizer's state indices."""
        groups = self.optimizer.param_groups
        return [pair for group in groups for pair in zip(group["param_names"], group["params"], strict=True)]

    def _wrap_model(self, has_unused_parameters: bool, recorder: InitializationRecorder) -> tuple[nn.Module, nn.Module]:
        """Returns the modules for training and for validation. The second is not compiled, as its batch shapes vary."""
        training_module: nn.Module = _LossModule(self.model, self._objective)
        validation_module, sublayers = _LossModule(self.model, self._objective), list_sublayers(self.model)
        for sublayer in sublayers:
            sublayer.use_activation_checkpointing = self._settings.recompute
        if self._is_sharded:
            fsdp.shard_model(
                training_module,
                sublayers,
                self._distributed,
                recorder.materialize,
                compiled=self.compiled,
                bf16=self.bf16,
            )
            return training_module, training_module
        self.model.to(self._distributed.device)
        if self.compiled:
            training_module.compile(dynamic=False)
        if self._distributed.has_process_group:
            # An unused parameter gets no gradient, so momentum and weight decay do not change it.
            ddp_module = training_module = DistributedDataParallel(
                training_module, find_unused_parameters=has_unused_parameters, gradient_as_bucket_view=True
            )
            ddp_module.broadcast_buffers = False  # none ever changes; as an argument, its name varies by release
        return training_module, validation_module

    def _run_micro_batch(self, module: nn.Module, micro_batch: MicroBatch, memory: Tensor | None) -> dict[str, Any]:
        device = self._distributed.device
        # A scalar stays on the host, where reading it does not wait for the device.
        batch = {
            name: tensor.to(device, non_blocking=device.type == "cuda") if tensor.ndim else tensor
            for name, tensor in micro_batch.batch.items()
        }
        if memory is not None:
            batch[MEMORY] = (
                memory.new_zeros(1, *memory.shape[1:])
                if micro_batch.is_dummy_batch
                else memory[micro_batch.rows].clone()
            )
        with torch.autocast(device.type, torch.bfloat16) if self.bf16 else nullcontext():
            losses = module(batch)
        if memory is not None and not micro_batch.is_dummy_batch:
            memory[micro_batch.rows] = losses[MEMORY].detach()
        return losses

    def _create_memory(self, rows: int) -> Tensor | None:
        shape = self._objective.get_memory_shape()
        return None if shape is None else torch.zeros(rows, *shape, device=self._distributed.device)


def _build_initial_model(
    job: TrainingJob, checkpoint: Checkpoint | None, recorder: InitializationRecorder | None
) -> LanguageModel:
    """Returns the model with its starting weights. With a `recorder`, pretraining leaves them on the meta device."""
    torch.default_generator.manual_seed(job.settings.seed)
    recorder = recorder if job.is_pretraining else None
    with recorder or nullcontext():
        with torch.device("meta") if recorder else nullcontext():
            model = job.build_model()
        if not checkpoint:
            job.initialize_model(model)
    if checkpoint:
        checkpoint.load_model(model)
    return model
