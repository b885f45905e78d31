"""Continuing from another run's weights."""

import pytest
import torch
import yaml

from corpusmill.cli.main import main
from corpusmill.corpus.errors import UserError
from corpusmill.trainer.families import list_family_names, load_family
from corpusmill.trainer.models import open_model
from corpusmill.trainer.runs.run_directory import load_record
from corpusmill.trainer.training import train
from support.annotated import BuiltCorpus
from support.builds import sample_prose, write_jsonl
from support.families import list_micro_overrides
from support.runs import read_files

pytestmark = pytest.mark.usefixtures("few_measured_rows")

FROZEN_OVERRIDES = ["learning_rate=1e-30", "seed=1"]


def train_one_step(name, corpus, out, *overrides):
    return train(name, corpus, out, steps=1, overrides=[*list_micro_overrides(name), *overrides]).run


def assert_same_weights(first, second):
    weights = (open_model(run).network().state_dict() for run in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=1e-20)


@pytest.fixture(scope="module")
def bert(annotated, tmp_path_factory):
    return train_one_step("bert", annotated, tmp_path_factory.mktemp("bert"))


@pytest.mark.parametrize("name", list_family_names())
def test_init_restores_settings_and_weights_of_every_family(name, annotated, tmp_path):
    first = train_one_step(name, annotated, tmp_path / "first")
    settings, tiny = load_record(first).settings, load_family(name).get_size_settings("tiny")
    assert (type(settings), type(settings.model)) == (type(tiny), type(tiny.model))
    assert settings.model.width == 16
    second = train(name, annotated, tmp_path / "second", init=first, overrides=FROZEN_OVERRIDES).run
    assert load_record(second).settings.model == settings.model
    assert_same_weights(first, second)


def test_init_with_size_takes_only_model_config(bert, annotated, tmp_path, capsys):
    settings = [f"--set={setting}" for setting in [*FROZEN_OVERRIDES, "model.dropout=0.1", "validation_tokens=64"]]
    positions = ["--data", str(annotated), "--out", str(tmp_path), "--init", str(bert)]
    assert main(["train", "bert-wwm", *positions, "--size=tiny", "--steps=1", *settings]) == 0
    assert f"starting from the weights in {bert}" in capsys.readouterr().err
    actual = load_record(tmp_path).settings
    assert (actual.model.width, actual.model.dropout) == (16, 0.1)
    assert actual.batch_size == load_family("bert-wwm").get_size_settings("tiny").batch_size
    assert_same_weights(bert, tmp_path)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("gpt2", [], "do not fit this gpt2 model"),
        ("bert", ["model.heads=4"], "model.heads=2"),
        ("bert", ["model.length=32"], r"positions.weight is \[24, 16\] there, and \[32, 16\] here"),
    ],
)
def test_init_rejects_mismatched_weights(bert, annotated, tmp_path, name, overrides, message):
    with pytest.raises(UserError, match=message):
        train(name, annotated, tmp_path / "run", init=bert, overrides=overrides)
    assert not (tmp_path / "run").exists()


def test_resume_rejects_different_initial_weights(bert, annotated, tmp_path):
    other, out = train_one_step("bert", annotated, tmp_path / "other", "learning_rate=0.1"), tmp_path / "run"
    result, before = train("bert", annotated, out, init=bert), read_files(out)
    assert train("bert", annotated, out, init=bert) == result
    for init in (other, None):
        with pytest.raises(UserError, match="began with other weights"):
            train("bert", annotated, out, init=init)
    with pytest.raises(UserError, match="began with random weights"):
        train("bert", annotated, other, init=other)
    assert read_files(out) == before


@pytest.mark.parametrize("kind", ["bpe", "unigram", "wordpiece"])
def test_vocabulary_mismatch_error_gives_working_recipe_line(annotated, tmp_path, kind):
    def build_corpus(name, texts, **recipe):
        sources = {"text": {"paths": str(write_jsonl(tmp_path / f"{name}.jsonl", texts))}}
        return BuiltCorpus(tmp_path / name, sources=sources, annotations=False, **recipe).out

    texts = sample_prose(12)
    local = build_corpus("own", texts[:6], tokenizer={"kind": kind, "vocab_size": 500})
    first = train_one_step("gpt2", local, tmp_path / "東京, a: b")
    with pytest.raises(UserError, match="another vocabulary") as raised:
        train("gpt2", annotated, tmp_path / "run", init=first)
    fixed = build_corpus("fixed", texts[6:], **yaml.safe_load(str(raised.value).splitlines()[-1]))
    assert_same_weights(first, train("gpt2", fixed, tmp_path / "run", init=first, overrides=FROZEN_OVERRIDES).run)


@pytest.mark.parametrize("name", ["elmo", "zen", "xlm", "ernie-thu"])
def test_init_rejects_other_corpus_for_corpus_derived_lists(annotated, tmp_path, name):
    first = train_one_step(name, annotated, tmp_path / "first")
    with pytest.raises(UserError, match="of its own corpus"):
        train(name, annotated, tmp_path / "run", init=first, overrides=["weights.pairs=0"])
