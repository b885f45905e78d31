"""Ablates corpusmill's own defaults on a crawl.

preset: the default recipe against the `fineweb` preset, and the fraction of the tokens with which it reaches that loss.
steps: the default recipe against itself with one step added or removed.
"""

import argparse
import math
from pathlib import Path

import yaml
from data_option import add_data_option

from corpusmill import ablate, preset_text
from corpusmill.cli.experiment_options import print_comparison
from corpusmill.trainer.experiments.ablation import prepare_variants
from corpusmill.trainer.experiments.arms import build_arm, resolve_arms
from corpusmill.trainer.experiments.experiment import Experiment
from corpusmill.trainer.experiments.settings import ExperimentSettings

TASKS = ["arc_easy", "mmlu", "hellaswag", "piqa", "lambada"]
SHORT_RUN_FRACTION = 2 / 3


def write_recipes(crawl: list[str], directory: Path) -> list[Path]:
    """Writes the default recipe and the preset's, both on `crawl`. The preset's blocklist is a download, so it goes."""
    preset = yaml.safe_load(preset_text("fineweb"))
    preset["sources"] = {"crawl": {"paths": crawl, "filters": preset["sources"]["crawl"]["filters"]}}
    del preset["blocklist"]
    recipes = {"fineweb.yaml": preset, "default.yaml": {"languages": ["en"], "sources": {"crawl": {"paths": crawl}}}}
    for name, recipe in recipes.items():
        (directory / name).write_text(yaml.safe_dump(recipe))
    return [directory / name for name in recipes]


def print_token_fraction(results: dict, recipes: list[Path], out: Path, options: dict) -> None:
    """Trains shorter runs of the default recipe, and interpolates its loss linearly in the logarithm of the tokens."""
    experiment = Experiment(out, ExperimentSettings(**options))
    steps = round(SHORT_RUN_FRACTION * experiment.training.steps)
    with experiment.lock_directory():
        arms = [build_arm(arm, out, None, False) for arm in resolve_arms(recipes, ())]
        [short] = experiment.score_variants(
            prepare_variants(experiment, arms)[1:], range(options["seeds"]), steps=steps
        )
        experiment.write_results("Ablation", results, "ablation.js")
    default = results["arms"][1]
    slope = (short.bits_per_byte.mean() - default["bits_per_byte"]) / math.log(experiment.training.steps / steps)
    fractions = [math.exp(difference / slope) for difference in (default["difference"], *default["interval"])]
    print(f"the default's loss after {steps} of {experiment.training.steps} steps: {short.bits_per_byte.mean():.4f}")
    print("it reaches the preset's loss with {:.0%} of the tokens ({:.0%} to {:.0%})".format(*fractions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparison", choices=["preset", "steps"])
    parser.add_argument("crawl", nargs="+", type=Path, help="WARC files, or directories of them")
    add_data_option(parser)
    parser.add_argument("--out", type=Path, required=True, help="a scratch directory")
    parser.add_argument("--tokens", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    recipes = write_recipes([str(path.absolute()) for path in args.crawl], args.out)
    out, text = args.out.absolute() / "out", args.data.absolute() / "text"
    options = {"eval": [*TASKS, text / "c4-en.jsonl.zst"], "task_data": args.data / "tasks"}
    options |= {"tokens": args.tokens, "seeds": args.seeds}
    if args.comparison == "preset":
        results = ablate(recipes, out, **options)
        print_token_fraction(results, recipes, out, options)
    else:
        quality = f"quality={{labels: {text}/fineweb-edu-scores.jsonl.zst, keep: {{top: 0.3}}}}"
        changes = ["sources.crawl.filters=none", "dedup=false", "repeated_lines=false", "repeated_spans=true", quality]
        results = ablate(recipes[1], out, vary=changes, runner="in-process", **options)
    print_comparison(results)
    print(f"best: {results['best']}", *results["warnings"], sep="\n")


if __name__ == "__main__":
    main()
