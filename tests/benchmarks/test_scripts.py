"""Runs each script of benchmarks/ at a tiny size, so that none rots. No figure is checked."""

import importlib
import json
import re
import sys
from pathlib import Path
from unittest import mock

import pytest

from corpusmill.corpus.filters.spam.scoring import WEIGHTS_PATH
from support.builds import sample_prose
from support.families import write_annotated_corpus
from support.scorers import save_tiny_bert

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
MICRO_MODEL = ["model.layers=1", "model.width=64", "model.heads=1", "model.length=16", "batch_size=2"]
MICRO_RUN = [*MICRO_MODEL, "validations=1", "validation_tokens=64", "steps=2"]
MICRO_OPTIONS = " ".join(f"--set={setting}" for setting in MICRO_RUN)
MICRO_EXPERIMENT = {
    "corpusmill.trainer.experiments.settings.MIN_STEPS": 2,
    "corpusmill.trainer.experiments.settings.ExperimentSettings.get_vocab_size": lambda _: 400,
}
IN_PROCESS_BUILDS = {"kills.start_build.__defaults__": (("--runner", "in-process"),)}


def call_without_warm_up(call, inputs):
    """Stands in for a `Call` of rows/harness.py, at half its cost."""
    from processes import Measurement

    *_, module, name, arguments = call._command
    for value in json.loads(json.dumps(inputs, default=str)):
        getattr(sys.modules[module], name)(value, *json.loads(arguments))()
    return [Measurement(1, 1, 1, "")] * len(inputs)


# Each command line, with the names that it replaces. A {name} is a fixture.
COMMANDS = {
    "ablation.py harm {prose} {tmp_path} --tokens 2048": MICRO_EXPERIMENT | {"ablation.EVAL_DOCUMENT_COUNT": 4},
    "ablation.py ties {prose} {tmp_path} --tokens 2048": MICRO_EXPERIMENT
    | {"ablation.EVAL_DOCUMENT_COUNT": 4, "ablation.TRIAL_COUNT": 1},
    "ablation.py junk {prose} {tmp_path} --tokens 2048": MICRO_EXPERIMENT | {"ablation.EVAL_DOCUMENT_COUNT": 8},
    "all_features.py --data {tiny_data} --scale 0.0001": {
        "rows.harness.Call.__call__": call_without_warm_up,
        "rows.harness.Command.__call__": lambda command, inputs: list(map(command._run, inputs)),
        "rows.native.VOCAB_SIZE": 1000,
        "rows.peers.VOCAB_SIZE": 1000,
        "rows.training._UNTIMED_STEPS": 0,
        "rows.finetuning.BATCH_SIZE": 12,
    },
    "all_features.py --only csv --only help --only user --data {tiny_data} --scale 0.0001": {},
    "build.py {crawl}": {},
    "cpu_training.py {corpus} --layers 1 --width 32 --length 32 --rows 2 --steps 1 --no-compile": {},
    "dedup.py scale {prose} --documents 100 200": {},
    "default_chain.py --data {tiny_data} --weights {spam_weights}": {},
    "extension.py --text {prose} --megabytes 0.05 --runner in-process": {},
    "extraction.py PEER --data {tiny_data}": {
        "extraction.FOLDS": 2,
        "extraction.run_peer": lambda _, pages, __: {"version": "", "seconds": 1, "texts": [""] * len(pages)},
    },
    "families.py {corpus} {tmp_path} gpt2 --jobs 1 " + MICRO_OPTIONS: {},
    "fidelity.py NODE_MODULES --data {tiny_data}": {"fidelity.render_pages": lambda *_: []},
    "filters.py --data {tiny_data}": {},
    "inspection.py {prose} --documents 100 --until documents": {},
    "kills.py {tmp_path}/new --kills 0": IN_PROCESS_BUILDS,
    "language_precheck.py --data {tiny_data} --pages 3 --languages en de": {},
    "make_crawl.py {tiny_data}/pages {tmp_path} --copies 2": {},
    "modern.py {corpus}": {
        "modern.SEEDS": [1],
        "modern.SIZE": [],
        "modern.GPT2": MICRO_RUN,
        "modern.MODERN": MICRO_RUN,
    },
    "own_recipes.py preset {crawl} --data {tiny_data} --out {tmp_path} --tokens 3072 --seeds 2": MICRO_EXPERIMENT,
    "own_recipes.py steps {crawl} --data {tiny_data} --out {tmp_path} --tokens 2048 --seeds 2": MICRO_EXPERIMENT,
    "quality.py auc --data {tiny_data}": {"quality.SEEDS": [0]},
    "quality.py labels --data {shared_data}": {  # `tiny_data` has too few rows for a significant AUC
        "quality.SEEDS": [0],
        "quality.truncate_texts": lambda rows: [row["text"][:500] for row in list(rows)[:200]],
    },
    "quality.py scorer --data {tiny_data}": {},
    "quality.py teacher --data {tiny_data} --model {teacher} --characters 200": {},
    "redaction.py --data {tiny_data}": {},
    "repetition.py --megabytes 1": {
        "repetition.PART_MEGABYTES": 1,
        "repetition.run_in_process": lambda function, *arguments: function(*arguments),
    },
    "same_bytes.py {tmp_path}/new --kills 1": IN_PROCESS_BUILDS | {"same_bytes.OPTIONS_BY_BUILD": {}},
    "scale.py memory {crawl} {crawl}": {"scale.SPAN_BYTES": 200_000},
    "scale.py workers {crawl} --times 0.5 --layouts one": {"scale.SPAN_BYTES": 200_000},
    "tasks.py {tmp_path} --data {tiny_data} --steps 1": {},
    "throttled_mirror.py {tmp_path}/new --files 2 --stream-seconds 0": {},
    "vocabularies.py {prose} --vocab-size 600 --unigram": {},
    "whole_crawl.py --data {tiny_data} --copies 2 --repeats 1": {},
}
HELP_ONLY = {"clusters.py", "harness.py"}  # they need a Spark cluster, and lm-eval
OTHER_FILES = {
    *(
        "data_option.py",
        "gpu_checks.py",
        "processes.py",
        "technical_pages.py",
        "timed_call.py",
        "trainers.py",
        "yarn.py",
    ),
    *("datatrove_fineweb.py", "datatrove_resiliparse.py", "dedup_datatrove.py", "filters_peer.py"),  # none of our code
    "download_data.py",  # tests/test_download_data.py runs it
    "gpu.py",  # .ci/run runs it on Python 3.12
}


def run_script(monkeypatch, name, *arguments):
    """Calls the `main` of the script `name`, and asserts that it succeeds."""
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    module = importlib.import_module(name.removesuffix(".py"))
    try:
        module.main()
    except SystemExit as error:
        assert not error.code, error.code


@pytest.fixture(scope="module")
def prose(tiny_data):
    return tiny_data / "text" / "openwebtext.jsonl.zst"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_annotated_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def crawl(tiny_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("crawl")
    with pytest.MonkeyPatch.context() as monkeypatch:
        run_script(monkeypatch, "make_crawl.py", tiny_data / "pages", directory, "--files", 1)
    return directory


@pytest.fixture
def spam_weights():
    return WEIGHTS_PATH


@pytest.fixture
def teacher(tmp_path):
    return save_tiny_bert(tmp_path / "teacher", sample_prose(20), num_labels=1)


def test_every_script_is_listed():
    listed_names = {command.split()[0] for command in COMMANDS} | HELP_ONLY | OTHER_FILES
    assert {path.name for path in BENCHMARKS.glob("*.py")} == listed_names


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: re.split(" [-{]", command)[0])
def test_script_runs(command, tiny_models, request, monkeypatch):
    for name, value in COMMANDS[command].items():
        monkeypatch.setattr(name, value)
    monkeypatch.chdir(tiny_models)
    paths = {name: request.getfixturevalue(name) for name in re.findall(r"\{(\w+)\}", command)}
    run_script(monkeypatch, *(word.format_map(paths) for word in command.split()))


@pytest.mark.parametrize("name", sorted(HELP_ONLY))
def test_script_imports_and_prints_help(name, monkeypatch, capsys):
    for module in ("", ".api", ".api.task", ".evaluator", ".tasks", ".tasks._yaml_loader"):
        monkeypatch.setitem(sys.modules, f"lm_eval{module}", mock.Mock())
    run_script(monkeypatch, name, "--help")
    assert capsys.readouterr().out.startswith("usage:")
