"""Complete builds of the demo crawl, checked with independent readers of its files."""

import json
import re
import shutil
import socket

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer
from warcio import ArchiveIterator

from corpusmill.cli.main import main
from corpusmill.corpus.demo.crawl import write_demo_inputs
from support.builds import (
    build,
    compute_checksums,
    list_stages_run,
    read_documents,
    read_marker_times,
    run_successfully,
    sample_prose,
    write_jsonl,
    write_recipe,
)


@pytest.fixture(scope="module")
def demo_recipe(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a folder's name") / "sample"
    recipe = write_demo_inputs(directory)
    # A sentence of the curated set, so that decontamination has something to cut.
    first = json.loads((directory / "reference.jsonl").read_text().splitlines()[0])["text"]
    write_jsonl(directory / "benchmark.jsonl", [" ".join(first.split()[:15])])
    recipe.write_text(recipe.read_text() + "decontaminate: {against: [benchmark.jsonl]}\n")
    return recipe


@pytest.fixture(scope="module")
def beam_build(demo_recipe):
    corpus = demo_recipe.parent.parent / "corpus"
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(60)  # as a calling program may have done, or Beam's client for Google Cloud
    try:
        return corpus, run_successfully("build", demo_recipe, "--out", corpus, "--workers", "2")
    finally:
        socket.setdefaulttimeout(previous_timeout)


@pytest.fixture
def corpus_copy(beam_build, tmp_path):
    shutil.copytree(f"{beam_build[0]}.work", tmp_path / "moved.work")
    return shutil.copytree(beam_build[0], tmp_path / "moved")


def test_every_record_is_kept_or_dropped(demo_recipe, beam_build):
    corpus, _ = beam_build
    sources = json.loads(run_successfully("stats", corpus, "--json").stdout)["sources"]
    pages = 0
    for path in demo_recipe.parent.glob("crawl/*"):
        with path.open("rb") as stream:
            pages += sum(1 for _ in ArchiveIterator(stream))
    assert sources["crawl"]["read"] == pages
    assert sources["reference"]["read"] == len((demo_recipe.parent / "reference.jsonl").read_text().splitlines())
    for name, source in sources.items():
        assert source["kept"] == len({row["parent"] or row["id"] for row in read_documents(corpus, name)})
        assert source["read"] == source["kept"] + sum(source["dropped"].values())
    assert {"http_status", "quality", "duplicate"} < set(sources["crawl"]["dropped"])


def test_each_stage_title_has_one_bar(beam_build):
    titles = re.findall(r"^(\w.*?) +[\d.]+ s  ", beam_build[1].stderr, re.MULTILINE)
    assert "Decontaminate" in titles and len(set(titles)) == len(titles)


def test_duplicate_is_listed_with_kept_document(beam_build):
    corpus, _ = beam_build
    rows = [row for path in corpus.glob("duplicates/crawl/*") for row in pq.read_table(path).to_pylist()]
    sources = json.loads((corpus / "manifest.json").read_text())["sources"]
    assert len(rows) == sources["crawl"]["dropped"]["duplicate"]
    copies = {row["parent"] or row["id"]: row["copies"] for source in sources for row in read_documents(corpus, source)}
    for row in rows:
        assert row["id"] not in copies and copies[row["duplicate_of"]] > 1
        assert row["url"] and row["provenance"]["file"] and 0.8 <= row["similarity"] <= 1


def test_stats_show_classifier_duplicates_and_benchmarks(beam_build, capsys):
    main(["stats", str(beam_build[0])])
    printed, reports = capsys.readouterr().out, json.loads((beam_build[0] / "manifest.json").read_text())["reports"]
    assert f"AUC {reports['quality']['auc']:.3f}, precision {reports['quality']['precision']:.3f}" in printed
    for partner, count in reports["dedup"]["duplicates"]["crawl"].items():
        assert ["crawl", partner, str(count)] in map(str.split, printed.splitlines())
    assert printed.index("Deduplicate ") < printed.index("Decontaminate ")
    assert "benchmark benchmark.jsonl: 1 of 1 items found, in 1 documents" in printed


def test_build_keeps_articles_and_drops_spam_and_boilerplate(beam_build):
    rows = read_documents(beam_build[0], "crawl")
    assert {"en", "zh", "ja"} <= {row["language"] for row in rows}
    assert not [row for row in rows if "casino bonus" in row["text"] or "All rights reserved" in row["text"]]


def test_shards_decode_to_documents(beam_build):
    corpus, _ = beam_build
    tokenizer = Tokenizer.from_file(str(corpus / "tokenizer" / "tokenizer.json"))
    for source in ("crawl", "reference"):
        for split in ("train", "validation"):
            shards = [pa.ipc.open_file(path).read_all() for path in sorted(corpus.glob(f"shards/{split}/{source}/*"))]
            decoded = [(row["id"], tokenizer.decode(row["tokens"])) for row in pa.concat_tables(shards).to_pylist()]
            assert decoded == [
                (row["id"], row["text"]) for row in read_documents(corpus, source) if row["split"] == split
            ]


def test_fragments_name_parent_and_share_its_split(beam_build):
    fragments = [row for row in read_documents(beam_build[0], "reference") if row["parent"]]
    assert fragments
    assert all(row["id"].startswith(f"{row['parent']}-") for row in fragments)
    assert len({(row["parent"], row["split"]) for row in fragments}) == len({row["parent"] for row in fragments})


def test_manifest_lists_every_file_with_checksum(beam_build):
    files = json.loads((beam_build[0] / "manifest.json").read_text())["files"]
    assert {f["path"]: f["sha256"] for f in files if not f["path"].startswith("classifier/")} == compute_checksums(
        beam_build[0]
    )


def test_progress_goes_to_stderr_without_beam_log(beam_build):
    _, result = beam_build
    assert "boilerplate, content, adult, spam, pii" in result.stderr
    assert "Read and extract" in result.stderr and "Read and extract" not in result.stdout
    assert not [word for word in ("INFO", "WARNING", "grpc", "apache_beam") if word in result.stderr]


def test_in_process_executor_in_another_directory_matches_beam(demo_recipe, beam_build, tmp_path):
    recipe = shutil.copytree(demo_recipe.parent, tmp_path / "elsewhere") / demo_recipe.name
    build(recipe, tmp_path / "out")
    assert compute_checksums(tmp_path / "out") == compute_checksums(beam_build[0])


def test_missing_files_are_restored_without_running_tasks(demo_recipe, beam_build, corpus_copy):
    before = read_marker_times(corpus_copy)
    build(demo_recipe, corpus_copy)
    shutil.rmtree(corpus_copy / "shards")
    build(demo_recipe, corpus_copy)
    assert list_stages_run(before, corpus_copy) == []
    assert compute_checksums(corpus_copy) == compute_checksums(beam_build[0])


def test_changed_setting_repeats_only_dependent_tasks(demo_recipe, corpus_copy):
    (corpus_copy / "documents" / "notes.txt").write_text("mine")
    before = read_marker_times(corpus_copy)
    manifest = build(demo_recipe, corpus_copy, overrides=["tokenizer.vocab_size=1000", "sources.crawl.weight=1"])
    repeated_stages = {stage.partition("-")[0] for stage in list_stages_run(before, corpus_copy)}
    assert repeated_stages - {"mining"} == {"vocabulary", "shards", "annotations", "summary"}
    listed = {file.path for file in manifest.files if not file.path.startswith("classifier/")}
    assert set(compute_checksums(corpus_copy)) == listed | {"documents/notes.txt"}

    before = read_marker_times(corpus_copy)
    build(demo_recipe, corpus_copy, overrides=["quality.keep=all"], until="documents")
    assert not {"extract", "filter"} & set(list_stages_run(before, corpus_copy))
    assert not (corpus_copy / "shards").exists()


def test_rebuild_reads_only_new_or_changed_files_and_keeps_ids(tmp_path):
    texts, corpus = sample_prose(9), tmp_path / "out"
    write_jsonl(tmp_path / "b.jsonl", texts[:3])
    write_jsonl(tmp_path / "c.jsonl", texts[3:5])
    recipe = write_recipe(tmp_path, sources={"notes": {"paths": "*.jsonl"}}, dedup=False)
    build(recipe, corpus, until="documents")
    before, ids = read_marker_times(corpus), {row["text"]: row["id"] for row in read_documents(corpus, "notes")}

    write_jsonl(tmp_path / "a.jsonl", texts[5:7])
    write_jsonl(tmp_path / "c.jsonl", texts[7:])
    build(recipe, corpus, until="documents")
    assert list_stages_run(before, corpus).count("extract") == 2
    rows = read_documents(corpus, "notes")
    assert [row["text"] for row in rows] == texts[5:7] + texts[:3] + texts[7:]
    assert [row["id"] for row in rows[2:5]] == [ids[text] for text in texts[:3]]


def test_user_fields_and_functions_reach_documents(tmp_path):
    (tmp_path / "mine.py").write_text("def shout(text):\n    return text.upper()\n")
    write_jsonl(tmp_path / "a.jsonl", [{"text": "one", "id": 7, "stars": 1, "tags": ["x"], "language": "x-pig"}])
    write_jsonl(tmp_path / "b.jsonl", [{"text": "two", "id": 8, "stars": 2.5, "tags": [], "language": None}])
    source = {"paths": "*.jsonl", "keep_fields": ["stars", "tags", "language"], "filters": ["mine:shout"]}
    build(write_recipe(tmp_path, sources={"notes": source}), tmp_path / "out", until="documents")
    assert [
        (row["text"], row["stars"], row["tags"], row["source_language"], row["provenance"]["record_id"])
        for row in read_documents(tmp_path / "out", "notes")
    ] == [("ONE", 1.0, ["x"], "x-pig", "7"), ("TWO", 2.5, [], None, "8")]


def test_dedup_prefers_curated_copy_and_masking_hides_no_benchmark_item(tmp_path):
    curated_texts, item = sample_prose(40), "Please write to bob@corp.test before the harbour closes"
    write_jsonl(tmp_path / "good.jsonl", curated_texts)
    spam = [f"Buy the best of the offers now, number {n} is on sale for you today" for n in range(40)]
    write_jsonl(tmp_path / "crawl.jsonl", [*curated_texts, *spam, item])
    write_jsonl(tmp_path / "benchmark.jsonl", [item])
    recipe = write_recipe(
        tmp_path,
        sources={"crawl": {"paths": "crawl.jsonl", "filters": ["pii"]}, "good": {"paths": "good.jsonl"}},
        quality={"apply_to": "crawl", "positives": "good", "keep": "all"},
        decontaminate={"against": "benchmark.jsonl"},
    )
    sources = build(recipe, tmp_path / "out", until="documents").sources
    assert (sources["good"].dropped, sources["crawl"].dropped) == ({}, {"duplicate": 40, "contaminated": 1})
