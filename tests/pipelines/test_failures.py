"""User errors and crashes give one clear message and lose no work."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from unittest.mock import Mock

import psutil
import pytest

import corpusmill
from corpusmill.pipelines.core.progress import ProgressDisplay
from support.builds import (
    COMMAND,
    compute_checksums,
    get_error_message,
    read_documents,
    run_successfully,
    sample_prose,
    write_jsonl,
    write_recipe,
)

# Blocks its task until the test has opened the pipe and closed it again.
BLOCKING_FILTER = """
import os
def wait(text):
    pipe = os.environ.get("TEST_PIPE")
    if pipe:
        with open(pipe) as stream:
            stream.read()
    return True
"""


@pytest.fixture
def recipe(tmp_path):
    write_jsonl(tmp_path / "notes.jsonl", sample_prose(5))
    return write_recipe(tmp_path, sources={"notes": {"paths": ["notes.jsonl"]}}, tokenizer={"vocab_size": 300})


@pytest.mark.parametrize(
    ("setting", "expected_parts"),
    [
        ("sources.notes.paths=[gone.jsonl]", ["sources.notes", "gone.jsonl"]),
        ("sources.notes.paths=[crawl/*.warc.gz]", ["sources.notes", "crawl/*.warc.gz"]),
        ("sources.notes.wieght=3", ["recipe.yaml", "sources.notes", "'wieght'", "'weight'"]),
    ],
)
def test_invalid_recipe_writes_nothing(recipe, tmp_path, setting, expected_parts):
    message = get_error_message("build", recipe, "--out", tmp_path / "out", "--set", setting)
    assert [part for part in expected_parts if part not in message] == []
    assert not (tmp_path / "out").exists()


def test_filter_that_drops_everything_is_named_and_old_corpus_stays(recipe, tmp_path):
    corpus = tmp_path / "out"
    run_successfully("build", recipe, "--out", corpus)
    before = compute_checksums(corpus), (corpus / "manifest.json").read_bytes()
    strict = "sources.notes.filters=[{gopher_quality: {min_words: 5000}}]"
    message = get_error_message("build", recipe, "--out", corpus, "--workers", "1", "--set", strict)
    assert "sources.notes" in message and "5 as gopher_quality" in message
    assert (compute_checksums(corpus), (corpus / "manifest.json").read_bytes()) == before

    own_output = f"sources.notes.paths=[{corpus}/documents/notes/*.parquet]"
    assert "inside --out" in get_error_message("build", recipe, "--out", corpus, "--set", own_output)


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json", "work/thesis.txt", "documents/thesis.txt"])
def test_unrelated_output_directory_is_rejected_and_unchanged(recipe, tmp_path, name):
    corpus = tmp_path / "out"
    (corpus / name).parent.mkdir(parents=True)
    (corpus / name).write_text("{}")
    assert "new or empty directory" in get_error_message("build", recipe, "--out", corpus)
    assert [(path, path.read_text()) for path in corpus.rglob("*") if path.is_file()] == [(corpus / name, "{}")]


def test_corruption_is_reported_and_fails_build_above_threshold(recipe, tmp_path):
    with (tmp_path / "notes.jsonl").open("a") as file:
        file.write('{"text": "cut sho\n{"text": "the last line"}\n')
    arguments = ["build", recipe, "--out", tmp_path / "out", "--until", "documents"]
    message = get_error_message(*arguments, "--set", "sources.notes.max_damaged_share=0")
    assert "notes.jsonl" in message and "line 6" in message and "max_damaged_share" in message
    assert "has not finished" in get_error_message("stats", tmp_path / "out")

    assert "notes.jsonl" in run_successfully(*arguments).stderr.partition("warning: ")[2]
    source = json.loads(run_successfully("stats", tmp_path / "out", "--json").stdout)["sources"]["notes"]
    assert (source["read"], source["kept"], source["dropped"]) == (7, 6, {"damaged": 1})


@contextmanager
def start_blocked_build(recipe, directory, worker_count=2):
    """Yields a Beam build that is blocked in a task, with its arguments and its subprocesses."""
    (directory / "waiting.py").write_text(BLOCKING_FILTER)
    os.mkfifo(directory / "pipe")
    arguments = ["build", str(recipe), "--out", str(directory / "out"), "--until", "documents"]
    arguments += ["--set", "sources.notes.filters=['waiting:wait']"]
    environment = os.environ | {"TEST_PIPE": str(directory / "pipe")}
    command = [*COMMAND, *arguments, "--workers", str(worker_count)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            with (directory / "pipe").open("w"):  # returns once the filter has opened the other end
                children = psutil.Process(process.pid).children(recursive=True)
                yield process, arguments, children
                _, alive = psutil.wait_procs(children, timeout=5)
                assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
        finally:
            process.kill()


def test_killed_worker_fails_build_and_rebuild_resumes(recipe, tmp_path):
    with start_blocked_build(recipe, tmp_path) as (process, arguments, children):
        processes = [psutil.Process(process.pid), *children]
        assert [port for member in processes for port in member.net_connections("inet")] == []
        assert "another build" in get_error_message(*arguments)
        _driver, worker, _ = children[0].children()
        worker.kill()
        _, stderr = process.communicate(timeout=120)
    assert process.returncode == 1
    assert "killed by SIGKILL" in stderr.splitlines()[-1] and "Traceback" not in stderr
    assert "1/1 tasks (1 reused)" in run_successfully(*arguments).stderr
    assert len(read_documents(tmp_path / "out", "notes")) == 5


@pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_signal_stops_every_process(recipe, tmp_path, signal_number, exit_code):
    with start_blocked_build(recipe, tmp_path, 2 if signal_number == signal.SIGKILL else 1) as (process, _, _):
        process.send_signal(signal_number)
        assert process.wait(timeout=120) == exit_code


def test_closed_stderr_stops_build_and_is_not_reported_as_worker_exit(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(ProgressDisplay, "show_event", Mock(side_effect=BrokenPipeError))
    with pytest.raises(BrokenPipeError):
        corpusmill.build(recipe, tmp_path / "out", until="documents", workers=1)
