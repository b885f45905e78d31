"""Estimates the CPU hours of the recipe of `corpusmill init` on one whole crawl, as docs/scale.md defines it.

    python benchmarks/whole_crawl.py [--baseline CHECKOUT]

Reading, extraction and the filters are timed on up to 157 real Common Crawl pages, each with a request and a metadata
record. The pages are repeated, so the CPU's caches are warmer than in a crawl. Dedup would drop the repeats, so the
later stages are timed on distinct texts from Common Crawl, WebOrganizer's, with `keep: all`.

A rate is the CPU time of whole tasks on a large input less that on a small one, each the best of --repeats runs in one
process. That leaves out imports, loading and other fixed costs. Stages of bounded cost, such as training the
classifier, are left out too. `repeated_lines` is listed apart, since that recipe turns it off.
"""

import argparse
import gzip
import io
import json
import random
import sys
import tempfile
import time
from collections import Counter
from compression import zstd
from contextlib import redirect_stdout
from importlib import import_module
from itertools import cycle
from pathlib import Path

import pyarrow.parquet as pq
import yaml
from data_option import add_data_option
from make_crawl import write_page
from processes import measure_command
from warcio import ArchiveIterator, WARCWriter

CRAWL_PAGE_COUNT, FILTERED_MEGABYTES = 3e9, 5e6
ARCHIVE = "cc-2015-11-b.warc.gz"
OPTIONAL_ARCHIVES = ("cc-2018-17.warc.gz", "cc-2020-34.warc.gz")  # which download_data.py does not download
REFERENCE_TEXT_COUNT = 100  # of each source of positives
PAGE_STAGES, OPTIONAL_STAGE = ("Read and extract", "Filter"), "Repeated lines"


def serialize_pages(data_directory: Path) -> tuple[bytes, int]:
    """Returns a WARC file with three gzipped records for each page, as in Common Crawl, and its number of pages."""
    records_by_type = {"request": [], "response": [], "metadata": []}
    other_paths = filter(Path.exists, (data_directory / "archives" / name for name in OPTIONAL_ARCHIVES))
    for path in (data_directory / "archives" / ARCHIVE, *other_paths):
        for record in ArchiveIterator(io.BytesIO(gzip.decompress(path.read_bytes())), no_record_parse=True):
            WARCWriter(stream := io.BytesIO()).write_record(record)
            records_by_type.get(record.rec_type, []).append(stream.getvalue())
    requests, responses, metadata = records_by_type.values()
    rng = random.Random(0)
    for page in pq.read_table(data_directory / "more-pages/common-crawl.parquet").to_pylist():
        write_page(WARCWriter(stream := io.BytesIO()), page["url"], page["html"], rng)
        responses.append(stream.getvalue())
    return b"".join(map(b"".join, zip(cycle(requests), responses, cycle(metadata)))), len(responses)


def read_rows(path: Path, max_count: int) -> list[bytes]:
    """Returns up to `max_count` evenly spaced rows of a compressed JSON Lines file."""
    with zstd.open(path) as stream:
        rows = stream.readlines()
    return rows[:: max(len(rows) // max_count, 1)][:max_count]


def write_inputs(args: argparse.Namespace, directory: Path) -> None:
    """Writes the inputs of `create_recipes` into `directory`."""
    pages, page_count = serialize_pages(args.data)
    print(f"{page_count} pages of {len(pages) / page_count / 1e3:.0f} kB compressed, {args.copies} times", flush=True)
    texts = read_rows(args.data / "text/weborganizer.jsonl.zst", args.texts)
    for size, copy_count, rows in (("small", 1, texts[::10]), ("large", args.copies, texts)):
        (directory / f"{size}.warc.gz").write_bytes(pages * copy_count)
        (directory / f"{size}.jsonl").write_bytes(b"".join(rows))
    for name, file_name in (("webtext", "openwebtext"), ("wikipedia", "wikipedia-en")):
        rows = read_rows(args.data / f"text/{file_name}.jsonl.zst", REFERENCE_TEXT_COUNT)
        (directory / f"{name}.jsonl").write_bytes(b"".join(rows))
    (directory / "lambada.jsonl").write_bytes((args.data / "tasks/lambada/test.jsonl").read_bytes())
    (directory / "blocklist.txt").write_text("".join(f"site{index}.example\n" for index in range(10_000)))


def create_recipes(directory: Path, size: str) -> tuple[dict, dict]:
    """Returns the recipe of `corpusmill init` with the local inputs of `size`: for pages, and for filtered text."""
    from corpusmill.cli.main import main as run_corpusmill

    with redirect_stdout(io.StringIO()) as output:
        run_corpusmill(["init"])
    recipe, blocklist = yaml.safe_load(output.getvalue()), str(directory / "blocklist.txt")
    pages = {"paths": [str(directory / f"{size}.warc.gz")]}
    if "blocklist" in recipe:
        recipe |= {"blocklist": [blocklist], "repeated_lines": {"apply_to": ["crawl"]}}
    else:  # format 1, in which the blocklist is a filter
        pages["filters"] = [{"url_blocklist": blocklist}, "default"]
    positives = {name: {"paths": [str(directory / f"{name}.jsonl")]} for name in ("webtext", "wikipedia")}
    recipe["quality"] |= {"positives": list(positives), "keep": "all"}
    recipe["decontaminate"]["against"] = [str(directory / "lambada.jsonl")]
    texts = {"paths": [str(directory / f"{size}.jsonl")]}
    return tuple(recipe | {"sources": {"crawl": source, **positives}} for source in (pages, texts))


def plan_stages(recipe: dict, work_directory: Path):
    """Returns the stages of `recipe`, the names of those of bounded cost, and a function that runs a task."""
    from corpusmill.pipelines.build import plan_build

    plan = plan_build(recipe)
    if hasattr(plan, "create_stages"):
        from corpusmill.pipelines.core.tasks import TaskCache
        from corpusmill.pipelines.core.workspace import Workspace

        stages, cache = plan.create_stages("shards"), TaskCache(Workspace(work_directory))
        bounded_names = {stage.name for stage in stages if stage.cost != "linear"}
        return stages, bounded_names, lambda name, task: cache.run_task(cache.get_directory(name, task), task)

    # The baseline, 82cf625, whose modules do not exist in this checkout.
    estimates, graph, tasks, workspace = (
        import_module(f"corpusmill.pipelines.{name}") for name in ("estimates", "graph", "tasks", "workspace")
    )
    ledger = tasks.Ledger(workspace.Workspace(work_directory), "")
    ledger.work.write_json("inputs.json", plan.files)
    stages = graph.recipe_stages(plan.recipe, plan.web_sources, "shards", ledger.work, "inputs.json")
    bounded_names = {stage.name for stage in stages if stage.name.startswith((*estimates._BOUNDED_STAGES, "check-"))}
    return stages, bounded_names, lambda name, task: ledger.run(ledger.folder(name, task), task)


def time_stages(recipe: dict, is_pages: bool, work_directory: Path, results: dict) -> tuple[Counter, float]:
    """Returns the CPU seconds by stage title, and the source crawl's number of pages or of filtered megabytes.

    It stores each stage's results in `results`, and trains no classifier if they already have one.
    """
    seconds = Counter()
    stages, bounded_names, run_task = plan_stages(recipe, work_directory)
    for stage in stages:
        if stage.name == "quality-train" and stage.name in results:
            continue
        tasks = list(stage.plan(*(results[dependency.name] for dependency in stage.needs)))
        start = time.process_time()
        results[stage.name] = [run_task(stage.name, task) for task in tasks]
        if stage.name not in bounded_names and (stage.title in PAGE_STAGES) == is_pages:
            seconds[stage.title] += time.process_time() - start
        if is_pages and stage.name == "filter":
            return seconds, sum(result.read for result in results["extract"] if result.source == "crawl")
    return seconds, sum(part.text_bytes for part in results["filter"] if part.source == "crawl") / 1e6


def measure_rates(directory: Path, repeat_count: int) -> dict[str, float]:
    """Returns each stage's CPU seconds for a page, or for a megabyte of filtered text."""
    rates, results = {}, {}
    page_recipes, text_recipes = zip(
        create_recipes(directory, "large"), create_recipes(directory, "small"), strict=True
    )
    work_directory = Path(tempfile.mkdtemp(dir=directory))
    for recipes, is_pages in ((page_recipes, True), (text_recipes, False)):
        runs = [
            [time_stages(recipe, is_pages, work_directory, results) for recipe in recipes] for _ in range(repeat_count)
        ]
        (titles, large_size), (_, small_size) = runs[0]
        for title in titles:
            large, small = (min(seconds[title] for seconds, _ in size_runs) for size_runs in zip(*runs, strict=True))
            rates[title] = max(large - small, 0) / (large_size - small_size)
    return rates


def print_table(name: str, rates: dict[str, float]) -> None:
    """Prints `rates` and their CPU hours as a Markdown table."""
    print(f"\n{name}\n\n| Stage | Rate | CPU hours |\n|---|---|---|")
    rows, total_hours = {}, 0
    for title, rate in rates.items():
        size, unit = (CRAWL_PAGE_COUNT, "page") if title in PAGE_STAGES else (FILTERED_MEGABYTES, "MB")
        if (hours := rate * size / 3600) >= 0.5:
            rows[title] = f"| {title} | {rate * 1e3:.3g} ms a {unit} | {hours:,.0f} |"
        total_hours += hours * (title != OPTIONAL_STAGE)
    rows["Total"] = f"| Total | | {total_hours:,.0f} |"
    print(*(rows[title] for title in sorted(rows, key=lambda title: title == OPTIONAL_STAGE)), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--baseline", type=Path, help="a checkout of 82cf625, to measure in the same run")
    parser.add_argument("--copies", type=int, default=12, help="of each page (default: %(default)s)")
    parser.add_argument("--texts", type=int, default=5000, help="for the later stages (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=2, help="the first also warms up (default: %(default)s)")
    parser.add_argument("--measure", nargs=2, type=Path, help=argparse.SUPPRESS)  # a checkout, and the inputs
    args = parser.parse_args()
    for name, minimum in (("copies", 2), ("texts", 50), ("repeats", 1)):
        if (value := getattr(args, name)) < minimum:
            parser.error(f"--{name}={value} must be at least {minimum}")
    if args.measure:
        sys.path.insert(0, str(args.measure[0] / "src"))
        print(json.dumps(measure_rates(args.measure[1], args.repeats)))
        return
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(args, Path(directory))
        for checkout in filter(None, (Path(__file__).resolve().parents[1], args.baseline)):
            run = measure_command(sys.executable, __file__, "--repeats", args.repeats, "--measure", checkout, directory)
            print_table(str(checkout), json.loads(run.output))


if __name__ == "__main__":
    main()
