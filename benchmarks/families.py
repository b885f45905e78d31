"""Trains each family at `tiny`, and prints its validation loss beside a unigram model's as a Markdown table.

    python benchmarks/families.py CORPUS RUNS [FAMILY...] [--jobs 2]

Finished runs in RUNS are not repeated. The corpus needs entities and triples for ernie-thu.
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from processes import CORPUSMILL, measure_command

from corpusmill.trainer.families import list_family_names


def train_and_format_row(family: str, corpus: Path, runs: Path, overrides: list[str]) -> str:
    options = ["--data", corpus, "--out", runs / family, "--size", "tiny", *(f"--set={item}" for item in overrides)]
    measure_command(*CORPUSMILL, "train", family, *options)
    last = json.loads((runs / family / "metrics.jsonl").read_text().splitlines()[-1])
    return f"| `{family}` | {last['step']:,} | {last['validation_loss']:.2f} | {last['unigram_loss']:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("families", nargs="*", default=list_family_names())
    parser.add_argument("--jobs", type=int, default=2, help="runs at once, of one thread each")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of every run")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Family | Steps | Validation loss | Unigram model |\n|---|---|---|---|")
    with ThreadPoolExecutor(args.jobs) as pool:
        for line in pool.map(
            lambda family: train_and_format_row(family, args.corpus, args.runs, args.set), args.families
        ):
            print(line, flush=True)


if __name__ == "__main__":
    main()
