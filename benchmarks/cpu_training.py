"""Times gpt2 and bert on a CPU beside the Trainer of transformers, on the same model and batches.

    python benchmarks/cpu_training.py CORPUS --layers 8 --width 512 --length 512 --rows 8

corpus.yaml builds the corpus. Both sides are compiled, use fused AdamW, and use bf16 if the CPU has it. Each runs in a
process of its own, whose peak memory is reported. The figure is the median step after the first, which compiles. Only
our steps include preparing the batch. The matrix rate is that of the fastest of 20 square products, of 4 x the width.
"""

import argparse
import json
import statistics
import sys
import tempfile
import timeit
from itertools import pairwise
from pathlib import Path

import torch
from processes import measure_command
from timed_call import get_peak_bytes
from trainers import QUICK_VALIDATION, build_job, read_metrics, run_hf_trainer

from corpusmill.trainer.runtime.hardware import has_bf16
from corpusmill.trainer.training import train


def time_our_steps(family: str, corpus: str, overrides: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        train(family, corpus, directory, overrides=[*overrides, *QUICK_VALIDATION])
        metrics = read_metrics(Path(directory))
    return [(line["tokens"] - previous["tokens"]) / line["tokens_per_second"] for previous, line in pairwise(metrics)]


def time_peer_steps(family: str, corpus: str, overrides: list[str]) -> list[float]:
    _, timestamps = run_hf_trainer(build_job(family, corpus, overrides))
    return [end - start for start, end in pairwise(timestamps[1:])]


def measure_matrix_rate(size: int) -> float:
    """Returns the FLOP/s of a product of two matrices of `size` x `size`."""
    matrix = torch.randn(size, size, dtype=torch.bfloat16 if has_bf16(torch.device("cpu")) else torch.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))


def compare_family(family: str, corpus: str, overrides: list[str], matrix_size: int) -> None:
    job, step_seconds = build_job(family, corpus, overrides), []
    step_flops = job.compute_totals(1, job.count_flops_per_token(job.meta_model))["flops"]
    positions = job.settings.batch_size * job.settings.model.length
    for label, function in (("corpusmill", time_our_steps), ("Trainer", time_peer_steps)):
        case = json.dumps([function.__name__, family, corpus, overrides])
        seconds, peak_bytes = json.loads(
            measure_command(sys.executable, __file__, "--case", case).output.splitlines()[-1]
        )
        matrix_rate = measure_matrix_rate(matrix_size)
        step_seconds.append(seconds)
        print(
            f"{family} {label}: {positions / seconds:,.0f} tokens/s, {peak_bytes / 1e9:.2f} GB, "
            f"{step_flops / seconds / matrix_rate:.1%} of {matrix_rate / 1e9:.0f} GFLOP/s",
            flush=True,
        )
    print(f"{family}: {step_seconds[1] / step_seconds[0]:.2f}x the Trainer", flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--case"]:
        name, *arguments = json.loads(sys.argv[2])
        return print(json.dumps([statistics.median(globals()[name](*arguments)), get_peak_bytes()]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--families", nargs="+", choices=["gpt2", "bert"], default=["gpt2", "bert"])
    for name, default in {"layers": 8, "width": 512, "length": 512, "rows": 8, "steps": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--no-compile", action="store_true")
    args = parser.parse_args()
    overrides = [f"model.{name}={vars(args)[name]}" for name in ("layers", "width", "length")]
    overrides += [f"model.heads={max(1, args.width // 64)}", f"batch_size={args.rows}", f"micro_batch_size={args.rows}"]
    overrides += [f"steps={1 + args.steps}", f"compile={not args.no_compile}", "optimizer=adamw"]
    for family in args.families:
        compare_family(family, args.corpus, overrides, matrix_size=4 * args.width)


if __name__ == "__main__":
    main()
