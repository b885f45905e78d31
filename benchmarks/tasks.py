"""Fine-tunes on real labelled sets, through the commands, and checks the results.

    python benchmarks/tasks.py WORK [sst2] [chinese] [japanese] [--steps N]

sst2      google-bert/bert-base-uncased, after one epoch, must reach 0.89 on the dev set
chinese   builds a corpus, pretrains bert-wwm at `tiny`, and must beat the majority class on eprstmt's test set
japanese  builds a corpus and pretrains gptsan at `tiny`, which fills masks, generates, embeds and learns jnli

Finished work in WORK is not repeated. `--steps` only shows that everything runs.
"""

import argparse
import json
import sys
from pathlib import Path

from data_option import add_data_option
from processes import CORPUSMILL, measure_command


class TaskBenchmarks:
    def __init__(self, data: Path, work_directory: Path, steps: int | None) -> None:
        self.data, self.work_directory, self.steps = data.resolve(), work_directory.resolve(), steps
        self.work_directory.mkdir(parents=True, exist_ok=True)

    def run_command(self, *arguments: object) -> str:
        print("$ corpusmill", *arguments, flush=True)
        measurement = measure_command(*CORPUSMILL, *arguments)
        print(measurement.output[:1000].rstrip())
        print(f"({measurement.seconds:.0f} s, {measurement.peak_bytes / 1e9:.1f} GB)\n")
        return measurement.output

    def get_length_options(self, *default_options: object) -> tuple[object, ...]:
        return ("--steps", self.steps) if self.steps else default_options

    def pretrain_model(self, family: str, language: str, texts: list[str], tokenizer: dict[str, object]) -> Path:
        sources = {name: {"paths": [str(self.data / f"text/{name}.jsonl.zst")]} for name in texts}
        recipe, corpus, run = (
            self.work_directory / name for name in (f"{language}.yaml", f"corpus-{language}", family)
        )
        recipe.write_text(json.dumps({"languages": [language], "sources": sources, "tokenizer": tokenizer}))
        if not (corpus / "manifest.json").exists():
            self.run_command("build", recipe, "--out", corpus)
        self.run_command("train", family, "--data", corpus, "--out", run, "--size", "tiny", *self.get_length_options())
        return run

    def measure_accuracy(self, model: object, task: str, train: str, test: str, *length: object) -> tuple[float, float]:
        """Fine-tunes `model`, and returns the accuracy of `predict`'s output and the majority baseline."""
        train_file, test_file = (self.data / f"tasks/{task}/{name}.jsonl" for name in (train, test))
        run = self.work_directory / task
        self.run_command(
            "finetune",
            model,
            "--train",
            train_file,
            "--validation",
            test_file,
            "--out",
            run,
            *self.get_length_options(*length),
        )
        rows = list(map(json.loads, measure_command(*CORPUSMILL, "predict", run, test_file).output.splitlines()))
        labels = [row["label"] for row in rows]
        correct_count = sum(row["label"] == row["prediction"] for row in rows)
        return correct_count / len(rows), max(map(labels.count, set(labels))) / len(rows)

    def run_sst2(self) -> tuple[float, float]:
        return self.measure_accuracy("google-bert/bert-base-uncased", "sst2", "train", "dev", "--epochs", 1)[0], 0.89

    def run_chinese(self) -> tuple[float, float]:
        texts = ["wikipedia-zh-cmrc", "wikipedia-zh-drcd", "hplt2-en-zh-ja"]
        run = self.pretrain_model("bert-wwm", "zh", texts, {"kind": "wordpiece", "lowercase": True})
        return self.measure_accuracy(run, "eprstmt", "train", "test")

    def run_japanese(self) -> tuple[float, float]:
        run = self.pretrain_model("gptsan", "ja", ["wikipedia-ja", "aozora", "hplt2-en-zh-ja"], {"kind": "unigram"})
        self.run_command("fill-mask", run, "日本の[MASK]は東京である[MASK]")
        self.run_command("generate", run, "私は", "--max-tokens", 30)
        self.run_command("embed", run, "吾輩は猫である。")
        return self.measure_accuracy(run, "jnli", "test", "valid")  # its training split is not in the public data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("work", type=Path)
    parser.add_argument("trials", nargs="*", default=["chinese", "japanese", "sst2"])
    parser.add_argument("--steps", type=int, help="of each run")
    args = parser.parse_args()
    trials = TaskBenchmarks(args.data, args.work, args.steps)
    results = {name: getattr(trials, f"run_{name}")() for name in args.trials}
    print("| Trial | Accuracy | Target or majority |\n|---|---|---|")
    for name, (accuracy, threshold) in results.items():
        print(f"| {name} | {accuracy:.4f} | {threshold:.4f} |")
    sys.exit(
        not args.steps
        and any(accuracy <= threshold for name, (accuracy, threshold) in results.items() if name != "japanese")
    )


if __name__ == "__main__":
    main()
