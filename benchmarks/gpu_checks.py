"""The correctness checks of gpu.py. Each raises AssertionError, or returns what it measured."""

import json
import os
import random
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from trainers import QUICK_VALIDATION, build_job, read_metrics

from corpusmill.trainer.engine.train_state import TrainState
from corpusmill.trainer.evaluation.evaluating import evaluate
from corpusmill.trainer.finetuning.training import finetune
from corpusmill.trainer.generation import generate
from corpusmill.trainer.runtime.distributed import DistributedContext, join_process_group
from corpusmill.trainer.runtime.hardware import select_device
from corpusmill.trainer.training import train


def get_fast_path_overrides() -> list[str]:
    return ["bf16=true", f"compile={torch.cuda.is_available()}"]


def check_fast_path(_directory: Path, corpus: str, family: str, overrides: list[str]) -> str:
    """Compares one step on this device, with no host synchronisation, with eager float32 on the CPU."""
    plan = build_job(family, corpus, [*overrides, *get_fast_path_overrides(), "batch_size=4", "micro_batch_size=2"])
    plain_plan = replace(plan, settings=plan.settings.replace(compile=False, bf16=False))
    device, batches, results = select_device(), plan.build_batches(1, range(4), 4), []
    for job, ranks in ((plain_plan, DistributedContext(torch.device("cpu"))), (plan, DistributedContext(device))):
        learner = TrainState(job, ranks, None)
        term_means, _ = learner.accumulate_gradients(1, batches)
        gradient = torch.cat([parameter.grad.flatten() for parameter in learner.model.parameters()])
        results.append((term_means.cpu(), gradient.cpu()))
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    learner.update_weights(1e-3)
    learner.accumulate_gradients(2, batches)
    loss_error, gradient_error = ((fast - plain).norm() / plain.norm() for plain, fast in zip(*results, strict=True))
    assert loss_error < 2e-3 and gradient_error < 3e-2, (loss_error, gradient_error)
    return f"relative error {loss_error:.1e} in the loss, {gradient_error:.1e} in the gradient"


def check_families(directory: Path, corpus: str, families: list[str], steps: int, overrides: list[str]) -> str:
    """Trains each family's tiny size, whose loss must fall."""
    summaries = []
    for family in families:
        train(family, corpus, directory / family, steps=steps, overrides=[*QUICK_VALIDATION, *overrides])
        losses = [line["loss"] for line in read_metrics(directory / family)]
        first, last = sum(losses[:3]) / 3, sum(losses[-3:]) / 3
        assert last < first, (family, losses)
        summaries.append(f"{family} {first:.1f} to {last:.1f}")
    return ", ".join(summaries)


def check_distributed_resume(directory: Path, corpus: str, overrides: list[str], distribution: list[str]) -> str:
    """Compares a plain run with one under DDP or FSDP2, in a group of one rank, that is interrupted and resumed."""
    overrides = [*overrides, *QUICK_VALIDATION, *get_fast_path_overrides(), "steps=8", "checkpoint_minutes=0"]
    train("qwen3", corpus, directory / "plain", overrides=[*overrides, "compile=false"])
    accumulate, pending_interruptions = TrainState.accumulate_gradients, {6}

    def interrupt_once(learner, step, batches):
        if step in pending_interruptions:
            pending_interruptions.clear()
            raise InterruptedError
        return accumulate(learner, step, batches)

    group = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
    interfaces = dict.fromkeys(
        ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo0" if os.uname()[0] == "Darwin" else "lo"
    )
    with (
        mock.patch.dict(os.environ, group | interfaces),
        mock.patch.object(TrainState, "accumulate_gradients", interrupt_once),
        join_process_group(str(directory / "store")),
    ):
        try:
            train("qwen3", corpus, directory / "distributed", overrides=[*overrides, *distribution])
        except InterruptedError:
            train("qwen3", corpus, directory / "distributed", overrides=[*overrides, *distribution])
    pairs = zip(read_metrics(directory / "plain"), read_metrics(directory / "distributed"), strict=True)
    difference = max(abs(plain["loss"] - other["loss"]) for plain, other in pairs)
    assert difference < 0.02 and not pending_interruptions, difference
    return f"losses within {difference:.1e}"


def check_downstream(directory: Path, corpus: str, family: str, steps: int, overrides: list[str]) -> str:
    """Fine-tunes a new model on a keyword task. A causal one is also evaluated, and generates."""
    run = train(family, corpus, directory / "run", steps=steps, overrides=[*QUICK_VALIDATION, *overrides]).run
    rng, task_file = random.Random(0), directory / "task.jsonl"
    rows = [{"text": "the " * rng.randrange(9) + word, "label": word} for word in rng.choices(["is", "and"], k=64)]
    task_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    tuned = finetune(
        run, task_file, directory / "tuned", steps=120, overrides=["learning_rate=2e-3", "language_model_weight=0"]
    )
    assert tuned.loss < 0.3, tuned.loss
    if family == "bert":
        return f"fine-tuning loss {tuned.loss:.3f}"
    text_file = directory / "text.txt"
    text_file.write_text("The first of the people who came to the city said that it was not a new one. " * 20)
    mixed, exact = (evaluate(run, text_file, precision=name).to_dict()["bits_per_byte"] for name in (None, "float32"))
    assert abs(mixed / exact - 1) < 0.01, (mixed, exact)
    first_text, second_text = (generate(run, "The", max_tokens=12, top_p=0.9, seed=1) for _ in range(2))
    assert first_text == second_text
    return f"fine-tuning loss {tuned.loss:.3f}; {mixed:.4f} bits per byte, {exact:.4f} in float32"
