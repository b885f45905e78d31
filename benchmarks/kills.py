"""Kills a build of the `gpt3` preset repeatedly, and compares the result with an uninterrupted build.

    python benchmarks/kills.py DIRECTORY [--kills 20] [--seed 0] [--crawl 'crawl/*.warc.gz']

Each kill is a SIGKILL, of one worker or of every process, at a random delay after a random task has finished.
The preset's sources are replaced by the built-in sample; GPT-2's vocabulary comes from Hugging Face.
"""

import argparse
import hashlib
import json
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import yaml
from processes import CORPUSMILL

from corpusmill.corpus.demo.crawl import write_demo_inputs
from corpusmill.corpus.manifest import load_manifest


def write_recipe(directory: Path, crawl: str | None) -> Path:
    write_demo_inputs(directory)
    recipe = yaml.safe_load(subprocess.run([*CORPUSMILL, "init", "gpt3"], capture_output=True, check=True).stdout)
    lines = (directory / "reference.jsonl").read_text().splitlines(keepends=True)
    curated = [name for name in recipe["sources"] if name != "crawl"]
    for index, name in enumerate(curated):
        (directory / f"{name}.jsonl").write_text("".join(lines[index :: len(curated)]))
    for name, source in recipe["sources"].items():
        paths = f"{name}.jsonl" if name in curated else str(Path(crawl).absolute()) if crawl else "crawl/*.warc.gz"
        recipe["sources"][name] = {key: source[key] for key in ("weight", "filters") if key in source}
        recipe["sources"][name]["paths"] = [paths]
    (directory / "blocklist.txt").write_text("casino.example\n")
    recipe["blocklist"] = ["blocklist.txt"]
    passage = " ".join(json.loads(lines[0])["text"].split()[:20])
    (directory / "benchmark.jsonl").write_text(json.dumps({"text": passage}) + "\n")
    recipe["decontaminate"]["against"] = ["benchmark.jsonl"]
    (directory / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    return directory / "recipe.yaml"


def start_build(recipe: Path, corpus: Path, options: Sequence[str] = ("--workers", "2")) -> psutil.Popen:
    with (corpus.parent / "log.txt").open("w") as log:
        return psutil.Popen([*CORPUSMILL, "build", recipe, "--out", corpus, *options], stdout=log, stderr=log)


def wait_for_build(build: psutil.Popen, corpus: Path) -> None:
    if build.wait():
        sys.exit((corpus.parent / "log.txt").read_text())


def read_marker_times(corpus: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in Path(f"{corpus}.work").glob("*/*/done.json")}


def compute_checksums(corpus: Path) -> dict[Path, str]:
    paths = [corpus / file.path for file in load_manifest(corpus).files]
    return {path.relative_to(corpus): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def kill_build(build: psutil.Popen, only_worker: bool) -> str | None:
    """Kills one worker or every process. Returns a description of which, or None if the build had ended."""
    with suppress(psutil.NoSuchProcess):
        children = build.children(recursive=True)
        workers = children[2:] if only_worker else []  # after the fork server and the driver
        for process in workers[:1] or [build, *children]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if build.wait():
            return "a worker" if workers else "every process"
    return None


def run_interrupted_build(
    recipe: Path, corpus: Path, kill_points: list[tuple[int, float]], rng: random.Random
) -> tuple[int, int]:
    """Builds with a kill at each of `kill_points`. Returns the numbers of kills and of finished tasks that ran
    again.
    """
    kills, finished = 0, {}
    for task_count, delay in kill_points:
        build = start_build(recipe, corpus)
        while build.poll() is None and len(read_marker_times(corpus)) < task_count:
            time.sleep(0.02)
        time.sleep(delay)
        if build.poll() is not None or not (victim := kill_build(build, only_worker=rng.random() < 0.5)):
            wait_for_build(build, corpus)
            break
        kills += 1
        finished = read_marker_times(corpus) | finished
        print(f"killed {victim} with {len(finished)} tasks finished", file=sys.stderr)
    wait_for_build(start_build(recipe, corpus), corpus)
    return kills, len(finished.items() - read_marker_times(corpus).items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="a new directory")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--crawl", help="WARC files to use in place of the sample's")
    args = parser.parse_args()
    args.directory.mkdir(parents=True)
    recipe, reference_corpus = write_recipe(args.directory / "input", args.crawl), args.directory / "reference"
    wait_for_build(start_build(recipe, reference_corpus), reference_corpus)
    times = sorted(read_marker_times(reference_corpus).values())
    seconds_per_task = (times[-1] - times[0]) / 1e9 / len(times)

    rng, kills, repeated, builds = random.Random(args.seed), 0, 0, []
    while kills < args.kills:  # a build may end before all its kills have come
        builds.append(args.directory / f"interrupted-{len(builds)}")
        kill_points = [
            (rng.randint(0, len(times)), rng.uniform(0, seconds_per_task)) for _ in range(args.kills - kills)
        ]
        kill_count, repeated_count = run_interrupted_build(recipe, builds[-1], sorted(kill_points), rng)
        kills, repeated = kills + kill_count, repeated + repeated_count
    expected = compute_checksums(reference_corpus)
    differing = sum(compute_checksums(corpus) != expected for corpus in builds)
    print(f"{kills} kills in {len(builds)} builds of {len(times)} tasks and {len(expected)} files")
    print(f"builds with other checksums: {differing}; finished tasks that ran again: {repeated}")
    sys.exit(bool(differing or repeated))


if __name__ == "__main__":
    main()
