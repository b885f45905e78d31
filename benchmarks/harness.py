"""Compares `eval --suite` with lm-evaluation-harness (`pip install lm-eval`) on the same rows.

    python benchmarks/harness.py requests [--rows N] [--shots K] [--tasks A B]
    python benchmarks/harness.py scores [--rows N] [--batch-size B] [--tasks A B]

requests  every context and continuation must be equal. It needs no model
scores    with GPT-2, log-likelihoods must agree within 0.01 nats or, as rounding accumulates in a document,
          0.01%. Predictions and metrics must be equal. It prints each side's CPU time, without loading the model

The harness runs its own task files, on the rows in the public data's tasks/, with the Hub's columns.
"""

import argparse
import itertools
import logging
import math
import re
import sys
import time
from functools import partial
from pathlib import Path

import datasets
import lm_eval.tasks
import pyarrow as pa
import pyarrow.json
from data_option import add_data_option
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate as evaluate_in_harness
from lm_eval.tasks._yaml_loader import load_yaml

from corpusmill.corpus.suites.registry import resolve_tasks
from corpusmill.trainer.evaluation.eval_sets import load_task
from corpusmill.trainer.evaluation.evaluating import evaluate
from corpusmill.trainer.models import open_model

MODEL, FEWSHOT_SEED = "openai-community/gpt2", 1234
# For each task: the harness's task file, the local split, and the local split of shots.
TASKS = {
    "arc_easy": ("arc/arc_easy", "test", None),
    "arc_challenge": ("arc/arc_challenge", "test", None),
    "hellaswag": ("hellaswag/hellaswag", "validation", None),
    "piqa": ("piqa/piqa", "validation", None),
    "sciq": ("sciq/sciq", "validation", None),
    "openbookqa": ("openbookqa/openbookqa", "test", None),
    "winogrande": ("winogrande/default", "validation", None),
    "boolq": ("super_glue/boolq/default", "validation", None),
    "copa": ("super_glue/copa/default", "dev", None),
    "mmlu": ("mmlu/default/mmlu_{}", "test", "dev"),
    "lambada": ("lambada/lambada_openai", "test", None),
    "blimp": ("blimp/{}", "all", None),
    "gsm8k": ("gsm8k/gsm8k", "test", "train"),
    "wikitext": ("wikitext/wikitext", "test", None),
}
GROUP_COLUMNS = {"mmlu": "subject", "blimp": "UID"}
METRIC_NAMES = {
    "acc,none": "accuracy",
    "acc_norm,none": "accuracy_norm",
    "perplexity,none": "perplexity",
    "exact_match,strict-match": "exact_match",
    "exact_match,flexible-extract": "exact_match_flexible",
    "word_perplexity,none": "word_perplexity",
    "byte_perplexity,none": "byte_perplexity",
    "bits_per_byte,none": "bits_per_byte",
}


def read_hub_rows(data, name, split):
    """Returns a split's rows with the columns that the Hub's copy has."""
    [path] = (data / name).glob(f"{split}.jsonl*")
    rows = pyarrow.json.read_json(pa.input_stream(path)).to_pylist()
    if name == "wikitext":
        text = "".join(row["text"] or " \n" for row in rows)
        return [{"page": page} for page in re.split(r"\n(?= = [^=\n].* = \n)", text) if page.strip()]
    for row in rows:
        if "query" in row:
            labels = list("ABCDE"[: len(row["choices"])])
            row["question"] = row["question_stem"] = row["query"].removeprefix("Question: ").removesuffix("\nAnswer:")
            row |= {"choices": {"text": row["choices"], "label": labels}, "answerKey": labels[row["gold"]]}
        elif name == "boolq":
            row["label"] = int(row["answer"])
        elif name == "copa":
            row["choice1"], row["choice2"] = row["choices"]
    return rows


def split_into_groups(name, rows):
    return {
        group: list(members)
        for group, members in itertools.groupby(rows, lambda row: row.get(GROUP_COLUMNS.get(name), ""))
    }


def create_harness_tasks(data, name, row_count, shots):
    """Returns the harness's tasks for `name`, one for each subtask, with the rows that `--limit row_count` selects."""
    task_file, split, shots_split = TASKS[name]
    groups = split_into_groups(name, read_hub_rows(data, name, split))
    shot_groups = split_into_groups(name, read_hub_rows(data, name, shots_split)) if shots_split else {}
    ranks = sorted((index, order) for order, rows in enumerate(groups.values()) for index in range(len(rows)))
    selected_orders, tasks = [order for _, order in ranks[:row_count]], {}
    for order, (group, rows) in enumerate(groups.items()):
        if not (rows := rows[: selected_orders.count(order)]):
            continue
        config = load_yaml(Path(lm_eval.tasks.__file__).parent / f"{task_file.format(group)}.yaml")
        splits = dict.fromkeys(["train", "validation", "test"], datasets.Dataset.from_list(rows))
        splits |= {shots_split: datasets.Dataset.from_list(shot_groups[group])} if shots_split else {}
        config["custom_dataset"] = lambda splits=splits, **_: datasets.DatasetDict(splits)
        config["num_fewshot"] = shots if shots is not None else config.get("num_fewshot", 0)
        tasks[config["task"]] = ConfigurableTask(config=config)
        tasks[config["task"]].set_fewshot_seed(FEWSHOT_SEED)
    return tasks


def sort_by_group(items, get_group):
    order = {group: index for index, group in enumerate(dict.fromkeys(map(get_group, items)))}
    return sorted(items, key=lambda item: order[get_group(item)])


def normalize_request(instance):
    """Returns the context and the continuation, with trailing whitespace moved as the harness's tokenization does."""
    if instance.request_type == "loglikelihood_rolling":
        return "", instance.args[0]
    if instance.request_type == "generate_until":
        return instance.args[0], f" {instance.doc['answer']}"
    context, continuation = instance.args
    return context.rstrip(), context[len(context.rstrip()) :] + continuation


def compare_requests(args):
    for name in args.tasks:
        expected = []
        for task in create_harness_tasks(args.data / "tasks", name, args.rows, args.shots).values():
            task.build_all_requests()
            expected += map(normalize_request, task.instances)
        items = load_task(resolve_tasks([name])[0], args.data / "tasks", args.rows, args.shots).items
        actual = [request for item in sort_by_group(items, lambda item: item.group) for request in item.requests]
        differences = [pair for pair in itertools.zip_longest(actual, expected) if pair[0] != pair[1]]
        print(f"{name:14} {len(items):6,} rows {len(expected):7,} requests {len(differences)} differ", *differences[:1])
        yield not differences


def measure_cpu_seconds(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def list_harness_outputs(sample):
    """Returns a row's log-likelihoods, or its generated text."""
    return [output[0] if isinstance(output, tuple | list) else output for (output,) in sample["resps"]]


def compare_scores(args):
    from lm_eval.models.huggingface import HFLM

    model, peer = open_model(MODEL), HFLM(MODEL, device="cpu", dtype="float32", batch_size=args.batch_size)
    evaluate(model, suite="piqa", task_data=args.data / "tasks", limit=1)  # loads the weights
    evaluate_in_harness(peer, {"tasks": create_harness_tasks(args.data / "tasks", "piqa", 1, 0)}, bootstrap_iters=0)
    total_seconds = total_peer_seconds = 0
    for name in args.tasks:
        tasks = {"tasks": create_harness_tasks(args.data / "tasks", name, args.rows, args.shots)}
        expected, peer_seconds = measure_cpu_seconds(evaluate_in_harness, peer, tasks, bootstrap_iters=0)
        options = {"limit": args.rows} | ({} if args.shots is None else {"shots": args.shots})
        actual, seconds = measure_cpu_seconds(evaluate, model, suite=name, task_data=args.data / "tasks", **options)
        samples = {  # GSM8K has a sample for each of its two filters
            (task, sample["doc_id"]): sample for task in tasks["tasks"] for sample in expected["samples"][task]
        }
        examples, max_difference, is_equal = sort_by_group(actual.examples, lambda row: row.get("group")), 0, True
        for example, sample in zip(examples, samples.values(), strict=True):
            outputs = list_harness_outputs(sample)
            if name == "gsm8k":
                is_equal &= example["prediction"] == outputs[0].strip()
                continue
            values = example.get("log_probabilities", [example["log_probability"]])
            is_equal &= all(map(partial(math.isclose, rel_tol=1e-4, abs_tol=0.01), values, outputs))
            max_difference = max(max_difference, *(abs(a - b) for a, b in zip(values, outputs, strict=True)))
            is_equal &= (example.get("correct"), example.get("correct_norm")) == tuple(
                map(sample.get, ("acc", "acc_norm"))
            )
        results, metrics = [expected["results"][task] for task in tasks["tasks"]], []
        row_counts = [len(task.eval_docs) for task in tasks["tasks"].values()]
        for key in (key for key in METRIC_NAMES if key in results[0]):
            peer_value = math.sumprod((result[key] for result in results), row_counts) / sum(row_counts)
            value = actual.metrics[METRIC_NAMES[key]].value
            is_equal &= math.isclose(value, peer_value, rel_tol=1e-3)
            metrics.append(f"{METRIC_NAMES[key]} {value:.4f} / {peer_value:.4f}")
        print(
            f"{name:14} {len(examples)} rows, {seconds:5.1f} s / {peer_seconds:5.1f} s, largest difference "
            f"{max_difference:.5f}, {'equal' if is_equal else 'NOT EQUAL'}: {', '.join(metrics)}",
            flush=True,
        )
        total_seconds, total_peer_seconds = total_seconds + seconds, total_peer_seconds + peer_seconds
        yield is_equal
    ratio = total_seconds / total_peer_seconds
    print(f"corpusmill / harness: {total_seconds:.1f} s / {total_peer_seconds:.1f} s = {ratio:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparison", choices=("requests", "scores"))
    add_data_option(parser)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rows", type=int, help="of each task; all by default")
    parser.add_argument("--shots", type=int, help="only for tasks whose shots are in the data: mmlu and gsm8k")
    parser.add_argument("--batch-size", type=int, default=8, help="the harness's")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    datasets.disable_progress_bars()
    sys.exit(not all(list((compare_requests if args.comparison == "requests" else compare_scores)(args))))


if __name__ == "__main__":
    main()
