"""`ablate` and `mix` from end to end, with a model of one narrow layer."""

import json
import math
import random
import shutil
import string
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from corpusmill import UserError, ablate, load_manifest, load_tokenizer, open_model, open_shard
from corpusmill.trainer.evaluation.eval_sets import load_eval_sets
from corpusmill.trainer.evaluation.item_scores import score_items
from corpusmill.trainer.experiments.arms import BuiltArm, build_arm, open_corpus, resolve_arms
from corpusmill.trainer.experiments.samples import GROUP_COLUMN, sample_arm
from support.builds import (
    COMMAND,
    build,
    get_error_message,
    read_documents,
    run_successfully,
    sample_prose,
    write_jsonl,
    write_recipe,
)

SETTINGS = ["model.layers=1", "model.width=32", "model.heads=1", "model.length=32"]
TOKENS = 6144
OPTIONS = [
    "--tokens",
    TOKENS,
    "--vocab-size",
    400,
    "--seeds",
    2,
    "--workers",
    1,
    *(f"--set={setting}" for setting in SETTINGS),
]
JUNK_NAME = "junk<img src=x>"


def create_junk(count, seed):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices(string.ascii_letters, k=5)) for _ in range(40)) for _ in range(count)]


def build_corpus(corpus, texts_by_source, vocab_size=300, **recipe):
    sources = {
        name: {"paths": [write_jsonl(corpus.with_name(f"{name}.jsonl"), texts)]}
        for name, texts in texts_by_source.items()
    }
    build(
        {"sources": sources, "steps": [], "annotations": False, "tokenizer": {"vocab_size": vocab_size}} | recipe,
        corpus,
    )
    return corpus


@pytest.fixture(scope="module")
def prose():
    texts = [text[:600] for text in sample_prose(100)]
    return {"train": texts[:76], "eval": texts[76:]}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, prose):
    """Corpora with different vocabularies. The small one of junk also holds three evaluation documents."""
    directory = tmp_path_factory.mktemp("experiment")
    build_corpus(directory / "clean", {"prose": prose["train"]})
    build_corpus(directory / JUNK_NAME, {"noise": create_junk(16, 0) + prose["eval"][:3]}, vocab_size=270)
    write_jsonl(directory / "eval.jsonl", prose["eval"])
    return directory


def list_arguments(inputs, out):
    return ["ablate", inputs / JUNK_NAME, inputs / "clean", "--out", out, "--eval", inputs / "eval.jsonl", *OPTIONS]


def read_score_times(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("scores/*.json")}


@pytest.fixture(scope="module")
def ablation(inputs):
    """An ablation that was killed after its first run, and then run again."""
    out = inputs / "ablation"
    with subprocess.Popen(
        [*COMMAND, *map(str, list_arguments(inputs, out))], stderr=subprocess.PIPE, text=True
    ) as first:
        first_lines = []
        for line in first.stderr:
            first_lines.append(line)
            if line.startswith("finished run 1 of 4"):
                first.kill()  # the loop ends when the worker, too, has closed stderr
    times_at_kill = read_score_times(out)
    result = run_successfully(*list_arguments(inputs, out), "--json")
    return {"out": out, "first_lines": first_lines, "times_at_kill": times_at_kill, **json.loads(result.stdout)}


def test_cleaner_arm_wins_with_interval_that_excludes_zero(ablation):
    junk, clean = ablation["arms"]
    assert (junk["name"], clean["name"], ablation["best"]) == (JUNK_NAME, "clean", "clean")
    assert clean["difference"] == pytest.approx(clean["bits_per_byte"] - junk["bits_per_byte"])
    [task] = clean["tasks"].values()
    assert task["interval"][0] < task["difference"] < task["interval"][1] < 0
    assert all(task["stderr"][cause] > 0 for cause in ("seeds", "items", "documents"))


def test_cost_is_printed_first(ablation):
    assert ablation["first_lines"][0].startswith(f"cost: 4 runs of {TOKENS:,} tokens")


def test_killed_ablation_repeats_no_finished_run(ablation):
    times = read_score_times(ablation["out"])
    assert ablation["times_at_kill"] and ablation["times_at_kill"].items() <= times.items()
    assert len(times) == 4


def test_runs_share_vocabulary_and_length_and_match_reported_losses(ablation, inputs, prose):
    runs = [path.parent for path in ablation["out"].glob("runs/*/run.json")]
    assert len({(run / "tokenizer.json").read_bytes() for run in runs}) == 1
    assert {json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["tokens"] for run in runs} == {TOKENS}
    [eval_set], byte_count = load_eval_sets([inputs / "eval.jsonl"]), len("".join(prose["eval"]).encode())
    expected = [
        -score_items(open_model(run), eval_set).log_likelihoods.sum() / math.log(2) / byte_count for run in runs
    ]
    actual = [loss for arm in ablation["arms"] for loss in arm["bits_per_byte_by_seed"]]
    assert sorted(actual) == pytest.approx(sorted(expected), rel=1e-4)


def test_no_run_reads_evaluation_text(ablation, prose):
    trained_text = ""
    for corpus in {Path(json.loads(path.read_text())["data"]) for path in ablation["out"].glob("runs/*/run.json")}:
        tokenizer = load_tokenizer(corpus / "tokenizer/tokenizer.json")
        trained_text += "".join(tokenizer.decode(open_shard(path).tokens) for path in corpus.glob("shards/*/*/*.arrow"))
    assert create_junk(1, 0)[0] in trained_text
    assert [text for text in prose["eval"] if text[100:300] in trained_text] == []


def test_repetition_and_contamination_are_reported(ablation):
    junk, clean = ablation["arms"]
    assert junk["epochs"] > 1 > clean["epochs"]
    assert junk["contaminated_fraction"] == pytest.approx(3 * 600 / (3 * 600 + 16 * 239), abs=0.02)
    assert [warning for warning in ablation["warnings"] if "had to repeat data" in warning] == [ablation["warnings"][0]]
    assert ablation["warnings"][0].startswith(JUNK_NAME)


def test_finished_ablation_prints_table_without_training(ablation, inputs):
    result = run_successfully(*list_arguments(inputs, ablation["out"]))
    assert "4 of 4 runs have already finished" in result.stderr
    assert f"{ablation['arms'][1]['difference']:+.4f}" in result.stdout
    assert result.stdout.endswith("best: clean\n")


def test_changed_corpus_is_trained_again(ablation, inputs, prose, tmp_path):
    """The junk arm's directory now holds the clean text, so the arms are equal and share their runs."""
    out = shutil.copytree(ablation["out"], tmp_path / "ablation")
    arms = [shutil.copytree(inputs / "clean", tmp_path / name) for name in (JUNK_NAME, "clean")]
    results = ablate(
        arms, out, eval=inputs / "eval.jsonl", tokens=TOKENS, vocab_size=400, seeds=2, workers=1, overrides=SETTINGS
    )
    assert (results["best"], results["arms"][1]["difference"]) == (None, 0)
    assert "have the same documents and weights" in results["warnings"][-1]
    assert len(read_score_times(out)) == 4 + 2
    assert json.loads((out / "results.json").read_text()) == results


def test_recipe_variations_share_extraction(prose, tmp_path):
    write_jsonl(tmp_path / "web.jsonl", prose["train"][:20] * 2)
    recipe = write_recipe(tmp_path, sources={"web": {"paths": ["web.jsonl"]}})
    arms = resolve_arms([recipe], ["dedup=false"])
    assert [arm.name for arm in arms] == ["recipe.yaml", "dedup=false"]
    built = [build_arm(arm, tmp_path / "out", None, progress=False) for arm in arms]
    assert [len(read_documents(Path(arm.corpus.location), "web")) for arm in built] == [20, 40]
    assert len(list(tmp_path.glob("out/build.work/extract*/*/done.json"))) == 1

    write_jsonl(tmp_path / "web.jsonl", prose["train"][:5])
    arms = resolve_arms([recipe], ["dedup.threshold=0.7", "dedup.threshold=0.9"])
    assert [arm.name for arm in arms] == ["dedup.threshold=0.7", "dedup.threshold=0.9"]
    assert build_arm(arms[0], tmp_path / "out", None, progress=False).manifest.sources["web"].kept == 5


def test_large_source_is_sampled_and_long_document_is_split(inputs, monkeypatch, tmp_path):
    monkeypatch.setattr("corpusmill.trainer.experiments.samples._MIN_SAMPLE_BYTES", 1)
    monkeypatch.setattr("corpusmill.trainer.experiments.samples._MAX_FRAGMENT_CHARACTERS", 100)
    arm = BuiltArm("clean", open_corpus(inputs / "clean"), load_manifest(inputs / "clean"))
    sample = sample_arm(arm, {"prose": 1.0}, 1000, tmp_path)
    texts = [text for path in sample.list_files("prose") for text in pq.read_table(path)["text"].to_pylist()]
    documents = [row["text"] for row in read_documents(inputs / "clean", "prose") if row["split"] == "train"]
    assert all(len(text) <= 100 and any(text in document for document in documents) for text in texts)
    byte_count = len("".join(texts).encode())
    assert byte_count == pytest.approx(12_000, rel=0.25)
    assert sample.fractions == {"prose": byte_count / arm.manifest.sources["prose"].text_bytes}


@pytest.mark.parametrize(("document_count", "group_counts"), [(1, range(16, 33)), (4, range(1, 5))])
def test_document_spans_jackknife_groups_only_if_source_has_too_few(prose, tmp_path, document_count, group_counts):
    """With one group, the variance of the documents would be 0, and halves of one book would not tie."""
    texts = [" ".join(prose["train"][index::document_count]) for index in range(document_count)]
    corpus = build_corpus(tmp_path / "corpus", {"book": texts}, validation={"share": 0})
    sample = sample_arm(BuiltArm("book", open_corpus(corpus), load_manifest(corpus)), {"book": 1.0}, 1000, tmp_path)
    table = pq.read_table(sample.list_files("book"))
    assert "".join(table["text"].to_pylist()) == "".join(row["text"] for row in read_documents(corpus, "book"))
    assert len(table[GROUP_COLUMN].unique()) in group_counts


def test_arms_with_same_name_get_their_parents(inputs, tmp_path):
    other = shutil.copytree(inputs / "clean", tmp_path / "clean")
    names = [arm.name for arm in resolve_arms([inputs / "clean", other, inputs / JUNK_NAME], [])]
    assert names == [f"{inputs.name}/clean", f"{tmp_path.name}/clean", JUNK_NAME]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["clean"], "two or more corpora"),
        (["clean", "./clean"], "given twice"),
        (["clean", "missing"], "missing does not exist"),
        (["clean", "."], "is not a corpus"),
        (["clean", "prose.jsonl"], "an arm is a corpus or a recipe"),
        (["clean", "recipe.yaml", "--runner", "spak"], "did you mean 'spark'"),
        (["clean", "recipe.yaml", "--eval", "piqa,helaswag"], "did you mean 'hellaswag'"),
        (["clean", "--vary", "seed=1"], "exactly one recipe"),
        (["recipe.yaml", "--vary", "tokenizer.vocab_size=999"], "all arms share one vocabulary"),
        (["recipe.yaml", "--vary", "dedupe=false"], "did you mean 'dedup'"),
        (["recipe.yaml", "--vary", "dedup"], "write it as KEY=VALUE"),
        (["clean", "recipe.yaml", "--set", "seed=1"], "use --seeds"),
        (["clean", "recipe.yaml", "--tokens", "100"], "fewer than 8 steps"),
        (["clean", "recipe.yaml", "--eval", "one.jsonl"], "that a confidence interval needs"),
        (["clean", "recipe.yaml", "--out", "clean"], "not an experiment"),
    ],
)
def test_invalid_ablation_is_refused_before_writing(inputs, monkeypatch, arguments, expected):
    monkeypatch.chdir(inputs)
    write_recipe(inputs, sources={"prose": {"paths": ["prose.jsonl"]}})
    write_jsonl(inputs / "one.jsonl", ["One short sentence."])
    assert expected in get_error_message("ablate", "--out", "unused", "--eval", "eval.jsonl", *OPTIONS, *arguments)
    assert not (inputs / "unused").exists()


@pytest.mark.parametrize(("eval_count", "percentage"), [(56, r"[678]\d"), (76, "100")])
def test_arm_that_is_mostly_evaluation_text_is_refused(inputs, prose, tmp_path, eval_count, percentage):
    eval_file = write_jsonl(tmp_path / "eval.jsonl", prose["train"][:eval_count])
    with pytest.raises(UserError, match=rf"^clean: decontamination removes {percentage}% of its text"):
        ablate([inputs / "clean", inputs / JUNK_NAME], tmp_path / "out", eval=eval_file, tokens=9000)


@pytest.fixture(scope="module")
def mixture(inputs, prose):
    texts = {"large": prose["train"][:68], "small": prose["train"][68:], "junk": create_junk(100, 1)}
    corpus, out = build_corpus(inputs / "mixed", texts), inputs / "mix"
    arguments = ["mix", corpus, "--out", out, "--eval", inputs / "eval.jsonl", *OPTIONS, "--candidates", 6]
    arguments += ["--max-epochs", 2]
    return {"arguments": arguments, "out": out, **json.loads(run_successfully(*arguments, "--json").stdout)}


def test_mix_lowers_junk_weight_within_epoch_caps(mixture, inputs):
    weights, sources = mixture["weights"], load_manifest(inputs / "mixed").sources
    assert sum(weights.values()) == pytest.approx(1)
    assert weights["junk"] < 0.15 < 0.3 < mixture["arms"][0]["weights"]["junk"]
    assert mixture["verdict"] == "better"
    sizes = {name: source.tokens - source.validation_tokens for name, source in sources.items()}
    for candidate in (weights, *(entry["weights"] for entry in mixture["candidates"])):
        assert all(candidate[name] * sum(sizes.values()) <= 2 * size for name, size in sizes.items())


def test_mix_prints_recipe_lines(mixture):
    lines = run_successfully(*mixture["arguments"]).stdout.partition("For the recipe:")[2]
    printed = {name: block["weight"] / 100 for name, block in yaml.safe_load(lines)["sources"].items()}
    assert printed == pytest.approx(mixture["weights"])


def test_mix_refuses_impossible_requests(mixture, inputs):
    assert "leaves no weights to choose" in get_error_message(*mixture["arguments"], "--planned-tokens", "1B")
    assert "only the source 'prose'" in get_error_message("mix", inputs / "clean", *mixture["arguments"][2:])


def test_pages_draw_plots_and_show_names_as_text(ablation, mixture, open_report):
    page = open_report(ablation["out"] / "report.html", width=400)
    assert page.locator("h1").inner_text() == "clean"
    assert JUNK_NAME in page.locator("#differences table").inner_text()
    assert page.locator("img").count() == 0
    page = open_report(mixture["out"] / "report.html")
    assert page.locator("#weights pre").inner_text() == mixture["recipe"]
    assert page.locator("#candidates .chart").count() == 4
