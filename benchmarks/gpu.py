"""Checks the trainer on a GPU, and times it beside the compiled Trainer of transformers.

    python benchmarks/gpu.py CAUSAL_CORPUS MASKED_CORPUS

gpu_corpus.yaml builds the two corpora. The command needs neither Beam nor the network, and runs on Python 3.12.
The runs of one model compile at the same time, each in a process of its own, and are then timed one after another.
Without a GPU it runs a few of the checks and the timings at a tiny size, in one process.

The checks compare the fast path's loss and gradients with float32 on the CPU, train every family, resume under DDP and
FSDP2, and run finetune, eval and generate. The timings need a GPU of 80 GB. The command fails unless GPT-2 124M, a
Llama of that size and BERT-base reach 1.5x, 1.5x and 2x the Trainer, the automatic micro-batch reaches 90% of the speed
of one set by hand, and the memory estimate is within 20%.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

import gpu_checks
import torch
from trainers import QUICK_VALIDATION, build_job, read_metrics, run_hf_trainer

from corpusmill.trainer.engine.train_state import TrainState
from corpusmill.trainer.families import list_family_names
from corpusmill.trainer.pretraining.estimates import estimate_training
from corpusmill.trainer.runtime.hardware import get_device_name, select_device
from corpusmill.trainer.training import train

HAS_GPU = torch.cuda.is_available()
COMPILING_STEPS, UNTIMED_STEPS = 2, 4
PEER_MICRO_BATCH_TOKENS = 2**15
LLAMA_SHAPE = ["model.layers=12", "model.width=768", "model.heads=12", "model.key_value_heads=4"]
# Size, overrides and timed steps. The Llama has the depth and the width of the others.
MODELS = {
    "gpt2": ("124m", [], 4),
    "llama": ("135m", [*LLAMA_SHAPE, "model.feed_forward=2048"], 4),
    "bert": ("base", [], 16),
}
TARGET_RATIOS = {"gpt2": 1.5, "llama": 1.5, "bert": 2}
CPU_SHAPE = ["model.layers=1", "model.width=32", "model.heads=2", "model.length=32", "model.feed_forward=64"]


def time_ours(
    directory: Path, wait_for_turn: Callable[[], None], family: str, corpus: str, size: str, overrides: list
) -> dict:
    """Times `train` by its own metrics, which include the preparation of batches."""
    plan, accumulate = build_job(family, corpus, overrides, size), TrainState.accumulate_gradients

    def pause_after_compiling(learner, step, batches):
        if step == COMPILING_STEPS + 1:
            wait_for_turn()
        return accumulate(learner, step, batches)

    with mock.patch.object(TrainState, "accumulate_gradients", pause_after_compiling):
        train(family, corpus, directory, size=size, overrides=[*overrides, *QUICK_VALIDATION])
    metrics, estimate = read_metrics(directory)[UNTIMED_STEPS - 1 :], estimate_training(plan)
    steps = pairwise(metrics)
    seconds = sum((line["tokens"] - previous["tokens"]) / line["tokens_per_second"] for previous, line in steps)
    return {
        "micro_batch_size": estimate.micro_batch_size,
        "tokens_per_second": (metrics[-1]["tokens"] - metrics[0]["tokens"]) / seconds,
        "mfu": sum(line["mfu"] for line in metrics[1:]) / len(metrics[1:]),
        "estimated_gib": estimate.peak_memory_bytes / 2**30,
    }


def time_peer(
    _directory: Path, wait_for_turn: Callable[[], None], family: str, corpus: str, size: str, overrides: list
) -> dict:
    """Times the Trainer on the same batches, which are prepared beforehand."""
    plan = build_job(family, corpus, overrides, size)
    micro_batch_size = min(plan.settings.batch_size, PEER_MICRO_BATCH_TOKENS // plan.settings.model.length)
    plan = replace(plan, settings=plan.settings.replace(micro_batch_size=micro_batch_size))
    _, clock = run_hf_trainer(plan, lambda step: wait_for_turn() if step == COMPILING_STEPS else None)
    tokens = plan.compute_totals(plan.settings.steps, 0)["tokens"] - plan.compute_totals(UNTIMED_STEPS, 0)["tokens"]
    return {"micro_batch_size": micro_batch_size, "tokens_per_second": tokens / (clock[-1] - clock[UNTIMED_STEPS])}


def run_case(name: str, arguments: list, wait_for_turn: Callable[[], None] = lambda: None) -> dict | str:
    with tempfile.TemporaryDirectory() as directory:
        if name.startswith("check_"):
            return getattr(gpu_checks, name)(Path(directory), *arguments)
        result = globals()[name](Path(directory), wait_for_turn, *arguments)
    return result | {"peak_gib": torch.cuda.max_memory_allocated() / 2**30 if HAS_GPU else float("nan")}


def serve_case(name: str, arguments: list) -> None:
    """Runs a case for `run_cases`, to which it writes a line when it has compiled, and then its result."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def wait_for_turn() -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        print(file=replies)
        sys.stdin.read()

    print(json.dumps(run_case(name, arguments, wait_for_turn)), file=replies)


def run_cases(cases: list[tuple[str, list]], log_directory: Path) -> list[dict | str | None]:
    """Returns each case's result, or None if it failed. Checks run at the same time, and timings one at a time."""
    if not HAS_GPU:
        return [run_case(*case) for case in cases]
    processes, environment = [], os.environ | {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "4"}
    for case in cases:
        with tempfile.NamedTemporaryFile(dir=log_directory, suffix=".log", delete=False) as log:
            command = [sys.executable, __file__, "--case", json.dumps(case)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            processes.append((subprocess.Popen(command, env=environment, text=True, **pipes), Path(log.name)))
    with ThreadPoolExecutor(len(cases)) as pool:
        first_lines = list(pool.map(lambda pair: pair[0].stdout.readline(), processes))
    results = []
    for case, (process, log_path), first_line in zip(cases, processes, first_lines, strict=True):
        process.stdin.close()
        reply = first_line + process.stdout.read()
        if process.wait():
            print(f"FAILED: {case}\n{log_path.read_text()[-1500:]}")
        results.append(None if process.returncode else json.loads(reply))
    return results


def list_checks(causal_corpus: str, masked_corpus: str) -> dict[str, tuple[str, list]]:
    shape = ["model.width=256", "model.length=512"] if HAS_GPU else CPU_SHAPE
    fast_paths = {"qwen3": ["model.key_value_heads=2" if HAS_GPU else "seed=0", "model.tied_head=false"]}
    if HAS_GPU:
        fast_paths |= {"gpt3": [], "modern": [], "bert": ["optimizer=lamb"]}
    checks = {
        f"{family}, fast path": ("check_fast_path", [masked_corpus, family, [*shape, *overrides]])
        for family, overrides in fast_paths.items()
    }
    checks["DDP, resumed"] = ("check_distributed_resume", [masked_corpus, shape, []])
    checks["FSDP2, resumed"] = ("check_distributed_resume", [masked_corpus, shape, ["sharded=true", "recompute=true"]])
    families, group_count = (list_family_names(), 4) if HAS_GPU else (["llama"], 1)
    tiny_shape = [] if HAS_GPU else CPU_SHAPE
    for index in range(group_count):
        checks[f"families {index + 1}"] = (
            "check_families",
            [masked_corpus, families[index::group_count], 19, tiny_shape],
        )
    for family, corpus in {"llama": causal_corpus, "bert": masked_corpus}.items():
        checks[f"{family}, downstream"] = ("check_downstream", [corpus, family, 19, tiny_shape])
    return checks


def compare_speed(family: str, corpus: str, extra_overrides: list[str], log_directory: Path) -> bool:
    """Prints the speed with default settings, with half the micro-batch, and of the peer. Returns True if on target."""
    size, overrides, timed_steps = MODELS[family] if HAS_GPU else ("tiny", CPU_SHAPE, 2)
    # A run of these few steps is given the compiler and the workers that a full run gets by default.
    overrides = [*overrides, f"compile={HAS_GPU}", f"loader_workers={8 * HAS_GPU}", *extra_overrides]
    overrides.append(f"steps={UNTIMED_STEPS + timed_steps}")
    half_size = max(1, estimate_training(build_job(family, corpus, overrides, size)).micro_batch_size // 2)
    cases = {
        "default": ("time_ours", [family, corpus, size, overrides]),
        "by hand": ("time_ours", [family, corpus, size, [*overrides, f"micro_batch_size={half_size}"]]),
        "Trainer": ("time_peer", [family, corpus, size, overrides]),
    }
    results = dict(zip(cases, run_cases(list(cases.values()), log_directory), strict=True))
    for label, result in results.items():
        if not result:
            continue
        line = (
            f"{family} {label}: micro-batch {result['micro_batch_size']}, {result['tokens_per_second']:,.0f} tokens/s"
        )
        line += f", {result['peak_gib']:.1f} GiB"
        if label != "Trainer":
            line += f" (estimated {result['estimated_gib']:.1f}), MFU {result['mfu']:.1%}"
            if results["Trainer"]:
                line += f", {result['tokens_per_second'] / results['Trainer']['tokens_per_second']:.2f}x the Trainer"
        print(line, flush=True)
    if not (HAS_GPU and all(results.values())):
        return all(results.values())
    default, manual, peer = (result["tokens_per_second"] for result in results.values())
    memory_errors = [abs(results[label]["estimated_gib"] / results[label]["peak_gib"] - 1) for label in list(cases)[:2]]
    targets = {
        f"{TARGET_RATIOS[family]}x the Trainer": default >= TARGET_RATIOS[family] * peer,
        "90% of the speed set by hand": default >= 0.9 * manual,
        "a memory estimate within 20%": max(memory_errors) <= 0.2,
    }
    for target in (target for target, is_met in targets.items() if not is_met):
        print(f"{family} MISSED {target}", flush=True)
    return all(targets.values())


def main(argv: list[str]) -> int:
    if argv[:1] == ["--case"]:
        serve_case(*json.loads(argv[1]))
        return 0
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("causal_corpus", help="a corpus with GPT-2's vocabulary")
    parser.add_argument("masked_corpus", help="a corpus with BERT's vocabulary, and entities")
    parser.add_argument("--only", nargs="+", choices=["checks", *MODELS], default=["checks", *MODELS])
    parser.add_argument(
        "--set", action="append", default=[], help="a setting of every timed run, such as model.dropout=0"
    )
    args, started, has_passed = parser.parse_args(argv), time.monotonic(), True
    print(f"{get_device_name(select_device())}, torch {torch.__version__}, Python {sys.version.split()[0]}", flush=True)
    with tempfile.TemporaryDirectory() as log_directory:
        if "checks" in args.only:
            checks = list_checks(args.causal_corpus, args.masked_corpus)
            for label, result in zip(checks, run_cases(list(checks.values()), Path(log_directory)), strict=True):
                print(f"{label}: {result or 'FAILED'}", flush=True)
                has_passed &= bool(result)
        for family in filter(args.only.__contains__, MODELS):
            corpus = args.masked_corpus if family == "bert" else args.causal_corpus
            has_passed &= compare_speed(family, corpus, args.set, Path(log_directory))
    print(f"{'Passed' if has_passed else 'FAILED'} in {time.monotonic() - started:.0f} s")
    return not has_passed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
