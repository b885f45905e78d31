"""Pretraining of every family. Seconds are those of one step. cpu_training.py compares with the Trainer."""

import json
import statistics
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from processes import CORPUSMILL, measure_command

from rows.harness import BenchmarkRow, Call, Command

_UNTIMED_STEPS = 2  # for the first use of memory


def _list_size_overrides(scale):
    """Returns 4 layers of width 256 with 16 rows of 256 tokens, or a minimal model if `scale` is under 0.1."""
    layers, width, length, rows, steps = (4, 256, 256, 16, 3) if scale >= 0.1 else (1, 64, 32, 2, 1)
    shape = f"model.layers={layers}", f"model.width={width}", f"model.heads={width // 64}", f"model.length={length}"
    return [*shape, f"batch_size={rows}", f"micro_batch_size={rows}", f"steps={_UNTIMED_STEPS + steps}"]


def list_rows(context):
    from corpusmill.trainer.families import list_family_names

    @cache
    def get_corpus():
        return _build_corpus(context)

    def list_family_runs():
        names = list_family_names() if context.scale >= 0.1 else ["gpt2", "ernie-thu"]  # which needs every annotation
        return {name: [name, get_corpus(), _list_size_overrides(context.scale)] for name in names}

    yield BenchmarkRow(
        "train, not compiled",
        list_family_runs,
        Call(prepare_step),
        {"its FLOPs at the matrix rate": Call(prepare_matrix_products)},
    )
    yield BenchmarkRow(
        "make a batch", list_family_runs, Call(prepare_batches), {"5% of the step": Call(prepare_step, 0.05)}
    )
    yield BenchmarkRow(
        "train --dry-run",
        lambda: {"llama 8b": get_corpus()},
        Command(lambda corpus, _: [*CORPUSMILL, "train", "llama", "--size=8b", "--data", corpus, "--dry-run"]),
        {"importing PyTorch": Command(lambda *_: [sys.executable, "-c", "import torch"])},
    )


def _build_corpus(context):
    text = context.data / "text"
    recipe = {
        "sources": {name: {"paths": [str(text / f"{name}.jsonl.zst")]} for name in ("openwebtext", "wikipedia-en")},
        "tokenizer": {"kind": "bpe", "vocab_size": 16384},
        "annotations": {"entities": {"wikipedia": [str(text / "enwiki-pages-articles-sample.xml.bz2")]}},
    }
    (context.scratch / "training.yaml").write_text(json.dumps(recipe))
    measure_command(*CORPUSMILL, "build", context.scratch / "training.yaml", "--out", context.scratch / "training")
    return str(context.scratch / "training")


def prepare_step(run, fraction=1.0):
    """Times a step by the run's own metrics, which include the preparation of batches."""
    from trainers import read_metrics

    from corpusmill.trainer.training import train

    def time_step():
        family, corpus, overrides = run
        with tempfile.TemporaryDirectory() as output_directory:
            train(family, corpus, output_directory, overrides=[*overrides, "validations=1", "validation_tokens=256"])
            lines = read_metrics(Path(output_directory))
        return fraction * statistics.median(
            lines[0]["tokens"] / line["tokens_per_second"] for line in lines[_UNTIMED_STEPS:]
        )

    return time_step


def prepare_batches(run):
    from trainers import build_job

    plan = build_job(*run)
    rows, steps = range(plan.settings.batch_size), range(1, plan.settings.steps + 1)
    return lambda: statistics.median(_time_call(plan.build_batches, step, rows, len(rows)) for step in steps)


def prepare_matrix_products(run):
    import torch
    from trainers import build_job

    from corpusmill.trainer.runtime.hardware import has_bf16

    plan, dtype = build_job(*run), torch.bfloat16 if has_bf16(torch.device("cpu")) else torch.float32
    flops = plan.compute_totals(1, plan.count_flops_per_token(plan.meta_model))["flops"]
    square = torch.randn(1024, 1024, dtype=dtype)
    return lambda: flops / (2 * 1024**3) * statistics.median(_time_call(torch.mm, square, square) for _ in range(15))


def _time_call(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
