"""`eval --suite` and `score_items` against brute force in `transformers`, and suites that a run tracks."""

import json
import math
import random
import statistics
from unittest.mock import Mock

import pytest

from corpusmill.cli.main import main
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.suites.registry import resolve_tasks
from corpusmill.trainer.evaluation.eval_sets import load_eval_sets
from corpusmill.trainer.evaluation.evaluated_model import EvaluatedModel
from corpusmill.trainer.evaluation.evaluating import evaluate
from corpusmill.trainer.evaluation.item_scores import score_items
from corpusmill.trainer.evaluation.suites import match_answer
from corpusmill.trainer.pretraining import tracking
from corpusmill.trainer.training import train
from support.runs import MICRO_OVERRIDES, read_losses, read_metrics

END_OF_TEXT = "<|endoftext|>"
ANIMALS = ["cat", "dog", "heron", "otter", "wolf", "crab"]
PIQA = [
    {"goal": f"Where is the {animal}?", "sol1": "under a cold stone", "sol2": f"under a {animal}", "label": index % 2}
    for index, animal in enumerate(ANIMALS)
]
FILES = {
    "piqa/validation": PIQA,
    "winogrande/validation": [{"sentence": "The dog saw the _.", "option1": "cat", "option2": "eel", "answer": "2"}],
    "blimp/all": [{"sentence_good": "the cat is here", "sentence_bad": "the cat here is", "UID": "order"}],
    "sciq/test": [{"support": "", "question": "Who?", "correct_answer": "a"} | {f"distractor{i}": "a" for i in "123"}],
    "lambada/test": [{"text": "the cat is\n here"}, {"text": "the dog is at home"}],
    "wikitext/test": [{"page": "the otter , under a cold stone . " * 20}, {"page": "Zoë is here"}],
    "gsm8k/test": [{"question": f"{index}?", "answer": f"#### {index}"} for index in range(2)],
    "gsm8k/train": [{"question": animal, "answer": "#### 7"} for animal in ANIMALS],
    "mmlu/test": [{"question": "Q", "subject": "law", "choices": list("wxyz"), "answer": 1}],
    "mmlu/dev": [
        {"question": question, "subject": subject, "choices": list("wxyz"), "answer": 3}
        for question, subject in [("R", "art"), ("S", "law"), ("T", "law")]
    ],
}


@pytest.fixture(scope="module")
def task_data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tasks")
    for name, rows in FILES.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return directory


def compute_total(oracle, context, continuation):
    return sum(oracle.compute_log_probabilities(context, continuation))


def test_choice_metrics_match_brute_force(oracle, task_data):
    result = evaluate(oracle.model, suite="piqa", task_data=task_data)
    correct, correct_norm, bits, byte_count = [], [], 0, 0
    for row, example in zip(PIQA, result.examples, strict=True):
        choices, label = [row["sol1"], row["sol2"]], row["label"]
        totals = [compute_total(oracle, f"Question: {row['goal']}\nAnswer:", f" {choice}") for choice in choices]
        assert example["log_probabilities"] == pytest.approx(totals, abs=1e-3)
        correct.append(totals[label] > totals[1 - label])
        correct_norm.append(totals[label] / len(choices[label]) > totals[1 - label] / len(choices[1 - label]))
        bits, byte_count = bits - totals[label] / math.log(2), byte_count + 1 + len(choices[label])
    for name, values in {"accuracy": correct, "accuracy_norm": correct_norm}.items():
        expected = statistics.mean(values), statistics.stdev(values) / math.sqrt(len(values))
        assert result.metrics[name] == result.tasks["piqa"].metrics[name] == pytest.approx(expected)
    assert result.metrics["bits_per_byte"].value == pytest.approx(bits / byte_count, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("winogrande", [("The dog saw the cat", " ."), ("The dog saw the eel", " .")]),
        ("blimp", [(END_OF_TEXT, " the cat is here"), (END_OF_TEXT, " the cat here is")]),
    ],
)
def test_blank_and_promptless_choices_match_brute_force(oracle, task_data, name, pairs):
    [example] = evaluate(oracle.model, name, task_data=task_data).examples
    assert example["log_probabilities"] == pytest.approx([compute_total(oracle, *pair) for pair in pairs], abs=1e-3)


def test_tie_selects_first_choice_although_its_text_is_right(oracle, task_data):
    assert evaluate(oracle.model, task="sciq", task_data=task_data).metrics["accuracy"].value == 0


def test_last_word_is_scored_with_whitespace_before_it(oracle, task_data):
    total = compute_total(oracle, "the cat is", "\n here") + compute_total(oracle, "the dog is at", " home")
    metrics = evaluate(oracle.model, suite="lambada", task_data=task_data).metrics
    assert metrics["perplexity"].value == pytest.approx(math.exp(-total / 2), rel=1e-3)


def test_wikitext_uses_disjoint_windows_and_counts_original_words(oracle, task_data):
    window, total = oracle.model.shape.length, 0.0
    for text in ("the otter, under a cold stone. " * 20, "Zoë is here"):
        ids = oracle.encode(END_OF_TEXT + text)
        for index in range(1, len(ids)):
            window_stop = min(len(ids) - 1, math.ceil(index / window) * window)
            total += oracle.compute_next_log_probabilities(ids[max(0, window_stop - window) : index])[ids[index]].item()
    metrics = evaluate(oracle.model, suite="wikitext", task_data=task_data).metrics
    assert metrics["word_perplexity"].value == pytest.approx(math.exp(-total / (161 + 3)), rel=1e-3)
    assert metrics["bits_per_byte"].value == pytest.approx(-total / math.log(2) / (660 + 12), rel=1e-4)


def test_gsm8k_draws_five_seeded_shots_and_truncates_prompt_for_answer(oracle, task_data):
    rng, result = random.Random(1234), evaluate(oracle.model, suite="gsm8k", task_data=task_data)
    for index, example in enumerate(result.examples):
        shots = "".join(f"Question: {animal}\nAnswer: #### 7\n\n" for animal in rng.sample(ANIMALS, 5))
        assert example["prompt"] == f"{shots}Question: {index}?\nAnswer:"
        truncated_prompt = oracle.tokenizer.decode(oracle.encode(example["prompt"])[-48:])
        assert example["prediction"] == oracle.generate_greedily(truncated_prompt, 48).split("Question:")[0].strip()
    assert list(result.metrics) == ["exact_match", "exact_match_flexible", "bits_per_byte"]
    assert result.tasks["gsm8k"].metadata["prompts_cut"] == 2


@pytest.mark.parametrize(
    ("output", "expected"),
    [(" 5*250\n#### 1,250\n#### 3", [True, False]), (" 5 cost $1,250.", [False, True]), (" no idea", [False, False])],
)
def test_gsm8k_answer_is_extracted_strictly_and_flexibly(output, expected):
    definition = resolve_tasks(["gsm8k"])[0].definition
    assert list(match_answer(definition, output, "5 * 250 = 1250\n#### 1250").values()) == expected


def test_mmlu_shots_are_first_rows_of_same_subject(oracle, task_data):
    [example] = evaluate(oracle.model, suite="mmlu", task_data=task_data, shots=1).examples
    choices = "\nA. w\nB. x\nC. y\nD. z\nAnswer:"
    instruction = "The following are multiple choice questions (with answers) about law."
    assert example["prompt"] == f"{instruction}\n\nS{choices} D\n\nQ{choices}"


def test_task_without_prompt_takes_no_shots(oracle, task_data):
    assert evaluate(oracle.model, "blimp", task_data=task_data, shots=3).examples[0]["prompt"] == ""


def test_shots_without_training_split_exclude_query(oracle, task_data):
    for row, example in zip(PIQA, evaluate(oracle.model, "piqa", task_data=task_data, shots=5).examples, strict=True):
        assert (example["prompt"].count(row["goal"]), example["prompt"].count("Question:")) == (1, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a FILE or --suite"),
        ({"suite": "piqa", "file": "rows.jsonl"}, "either a FILE or --suite"),
        ({"suite": "piqa", "template": "{goal}"}, "--template applies only to a FILE"),
        ({"suite": "piqa", "shots": 6}, "piqa has only 5 solved examples"),
        ({"suite": "core"}, "no data for the task arc_easy"),
    ],
)
def test_invalid_suite_options_are_rejected(oracle, task_data, options, message):
    with pytest.raises(UserError, match=message):
        evaluate(oracle.model, task_data=task_data, **options)


def test_eval_command_prints_table_or_json_and_protects_task_data(oracle, task_data, tmp_path, capsys):
    command = ["eval", str(oracle.directory), "--suite", "piqa,lambada", "--task-data", str(task_data), "--limit", "2"]
    assert main([*command, "--json", "--output", str(tmp_path / "items.jsonl")]) == 0
    result = json.loads(capsys.readouterr().out)
    piqa, lambada = result["tasks"].values()
    assert result["bits_per_byte"] == pytest.approx((piqa["bits_per_byte"] + lambada["bits_per_byte"]) / 2)
    tasks = [json.loads(line)["task"] for line in (tmp_path / "items.jsonl").read_text().splitlines()]
    assert tasks == ["piqa", "piqa", "lambada", "lambada"]
    assert main(command) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["task", "piqa", "lambada", "mean"]
    assert f"{piqa['accuracy']:.4f} ± {piqa['accuracy_stderr']:.4f}" in lines[1]
    assert main([*command, "--output", str(task_data / "lambada/test.jsonl")]) == 1


def test_score_items_gives_same_answer_scores_without_wrong_choices(oracle, task_data, save_rows):
    named, file = load_eval_sets(["piqa", save_rows(PIQA)], task_data=task_data, limit=3)
    answers = [" under a cold stone", " under a dog", " under a cold stone"]
    assert named.list_targets() == file.list_targets() == answers
    full, cheap = score_items(oracle.model, named), score_items(oracle.model, file, answers_only=True)
    assert cheap.log_likelihoods == pytest.approx(full.log_likelihoods, abs=1e-3)
    assert (cheap.byte_counts.tolist(), cheap.is_correct, len(full.is_correct)) == ([19, 12, 19], None, 3)
    assert named.select_items([1]).list_texts()[:3] == ["Where is the dog?", "under a cold stone", "under a dog"]


def test_text_file_is_split_into_items_without_loss(save_rows):
    text = "the otter is under a cold stone.\n" * 2000
    [eval_set] = load_eval_sets([save_rows(text, "book.txt")])
    assert "".join(eval_set.list_targets()) == text
    assert 95 <= len(eval_set) <= 101


def test_tracked_suite_equals_eval_of_each_checkpoint_and_keeps_losses(words, task_data, tmp_path, monkeypatch):
    overrides = [*MICRO_OVERRIDES, "model.dropout=0.1", "checkpoint_minutes=0", "suite_limit=3"]
    train("gpt2", words, tmp_path / "plain", steps=4, overrides=overrides)
    monkeypatch.delattr(EvaluatedModel, "generate_answers")
    command = ["train", "gpt2", "--data", str(words), "--out", str(tmp_path / "run"), "--steps", "4"]
    command += ["--suite", "piqa,gsm8k", "--task-data", str(task_data), *(f"--set={value}" for value in overrides)]
    monkeypatch.setattr(tracking, "load_task", load_task := Mock(wraps=tracking.load_task))
    assert main(command) == 0
    assert load_task.call_count == 2
    assert read_losses(tmp_path / "run") == read_losses(tmp_path / "plain")
    tracked = {line["step"]: line["suite"]["tasks"] for line in read_metrics(tmp_path / "run") if "suite" in line}
    assert list(tracked) == [2, 4]
    assert tracked[2]["piqa"] != tracked[4]["piqa"]
    for step, tasks in tracked.items():
        result = evaluate(tmp_path / f"run/checkpoints/step-{step:08d}", suite="piqa", task_data=task_data, limit=3)
        assert tasks["piqa"] == pytest.approx({name: estimate.value for name, estimate in result.metrics.items()})
        assert list(tasks["gsm8k"]) == ["bits_per_byte"]


def test_unknown_suite_stops_training_before_it_writes(words, tmp_path):
    with pytest.raises(UserError, match="did you mean 'core'"):
        train("gpt2", words, tmp_path / "run", steps=2, overrides=[*MICRO_OVERRIDES, "suite=cor"])
    assert not (tmp_path / "run").exists()
