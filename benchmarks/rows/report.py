"""Rows for writing reports, and for inspecting a corpus of millions of documents."""

import functools
import json
import random

from inspection import write_documents
from processes import CORPUSMILL, measure_command

from rows.harness import BenchmarkRow, Command

_DOCUMENTS = 5_000_000


def _write_run(context, steps):
    run, rng = context.scratch / f"report-run-{steps}", random.Random(0)
    run.mkdir(parents=True, exist_ok=True)
    with (run / "metrics.jsonl").open("w") as lines:
        for step in range(1, steps + 1):
            loss = 2 + 8 / step**0.2 + rng.gauss(0, 0.05)
            line = {"step": step, "loss": loss, "learning_rate": 1e-3 / step**0.5, "gradient_norm": rng.random()}
            line |= {"tokens": step << 19, "tokens_per_second": round(rng.gauss(4e5, 1e4), 1), "flops": step << 49}
            if step % (steps // 10) == 0:
                line |= {"validation_loss": loss, "validation_loss_by_source": {"crawl": loss, "books": loss + 0.1}}
            lines.write(json.dumps(line) + "\n")
    return run


@functools.cache
def _build_large_corpus(context):
    """Builds the corpus, which takes minutes. Returns it with a duplicate, the slowest record to explain."""
    directory, count = context.scratch / "millions", int(_DOCUMENTS * context.scale)
    directory.mkdir()
    recipe, corpus = (
        write_documents(directory, context.data / "text" / "wikipedia-en.jsonl.zst", count),
        directory / "corpus",
    )
    measure_command(*CORPUSMILL, "build", recipe, "--out", corpus, "--until", "documents")
    measure_command(*CORPUSMILL, "clean", corpus)
    duplicate = json.loads(
        measure_command(*CORPUSMILL, "sample", corpus, "--reason", "duplicate", "-n", 1, "--jsonl").output
    )
    return {f"{count:,} documents": (corpus, duplicate)}


def list_rows(context):
    for name, build_arguments, limit in [
        ("stats", lambda corpus, _: ["stats", corpus], 1),
        ("explain an id", lambda corpus, page: ["explain", corpus, page["id"]], 2),
        ("explain a URL", lambda corpus, page: ["explain", corpus, page["url"]], 2),
        ("explain a record's own id", lambda corpus, _: ["explain", corpus, "7"], 2),
        ("sample", lambda corpus, _: ["sample", corpus], 2),
    ]:
        command = Command(
            lambda input_value, _, build_arguments=build_arguments: [*CORPUSMILL, *build_arguments(*input_value)],
            warm_up=False,
        )
        yield BenchmarkRow(
            f"{name}, among millions", functools.partial(_build_large_corpus, context), command, limit_seconds=limit
        )
    yield BenchmarkRow(
        "report RUN",
        inputs=lambda: {
            f"{steps:,} steps": _write_run(context, steps)
            for steps in (1000, max(1000, int(1_000_000 * context.scale)))
        },
        subject=Command(lambda run, output_directory: [*CORPUSMILL, "report", run, "--out", output_directory]),
        limit_seconds=5,
    )
