"""Which files a directory or a pattern yields, and when a file counts as changed."""

import glob
import json
import os
from dataclasses import asdict
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.export.exporting import ExportSummary
from corpusmill.corpus.manifest import Manifest
from corpusmill.corpus.readers.settings import ReadSettings
from corpusmill.corpus.storage import cache
from corpusmill.corpus.storage.build_state import STATE_DIRECTORY, WORK_MARKER
from corpusmill.corpus.storage.inputs import fetch_local_copy, find_files
from corpusmill.pipelines.core.listing import read_listing, write_listing
from corpusmill.pipelines.core.workspace import Workspace
from corpusmill.pipelines.stages.extract import create_extract_stage
from support.stages import run_stages

EXPORT_SUMMARY = ExportSummary("jsonl", 0, "bytes", None, {}, {}, {}, {}, [])
OUTPUT_MARKERS = {
    "manifest.json": Manifest({}, []).to_json(),
    "export.json": json.dumps(asdict(EXPORT_SUMMARY), indent=1),
    f"{STATE_DIRECTORY}/corpusmill.txt": "",
    "work/corpusmill.txt": "",
    WORK_MARKER: "",
}
DATASET_FILES = {
    "data-00000-of-00002.arrow": b"rows",
    "data-00001-of-00002.arrow": b"rows",
    "cache-0123456789abcdef.arrow": b"mapped rows",
    "dataset_info.json": b"{}",
    "state.json": json.dumps({"_data_files": [{"filename": f"data-0000{n}-of-00002.arrow"} for n in "01"]}).encode(),
}


def list_names(pattern, base):
    return [file.name for file in find_files([pattern], base)]


@pytest.mark.parametrize(
    "pattern", ["**", "**/*.txt", "a/**/c/*", "*/*.txt", "**/b/**/*.txt", "a/*/", "[ab]/?.txt", "a/../b/*", "a//*.txt"]
)
def test_patterns_agree_with_glob_module(save_file, tmp_path, pattern):
    for name in ["1.txt", "a/2.txt", "a/3.md", "a/b/4.txt", "a/b/c/5.txt", "a/c/6.txt", "b/7.txt", "b/b/8.txt"]:
        save_file(name, b"text")
    matches = [tmp_path / os.path.normpath(match) for match in glob.glob(pattern, root_dir=tmp_path, recursive=True)]
    expected = sorted({str(path) for match in matches for path in [match, *match.rglob("*")] if path.is_file()})
    assert list_names(f"{tmp_path}/{pattern}", tmp_path) == expected
    assert list_names(pattern, tmp_path) == [os.path.relpath(path, tmp_path) for path in expected]


@pytest.mark.parametrize("pattern", ["data", "data/**/*.txt", "**"])
def test_symlink_cycles_are_entered_once(save_file, tmp_path, pattern):
    expected = [save_file(f"data/{index}/a.txt", b"text").url for index in range(12)]
    for index in range(12):
        for target in ["..", *(f"../{other}" for other in range(12))]:
            os.symlink(target, tmp_path / f"data/{index}/link{target[3:]}")
    os.symlink("self.txt", tmp_path / "data/self.txt")
    assert sorted(os.path.realpath(file.url) for file in find_files([pattern], tmp_path)) == sorted(expected)


@pytest.mark.parametrize("marker", OUTPUT_MARKERS)
def test_outputs_are_skipped_unless_named(save_file, tmp_path, marker):
    save_file(f"data/out/{marker}", OUTPUT_MARKERS[marker].encode())
    save_file("data/out/documents/b.jsonl", b"{}")
    with pytest.raises(UserError, match="data/out is skipped as an output"):
        list_names("**/*.jsonl", tmp_path)
    save_file("data/own/documents/a.jsonl", b"{}")
    for pattern in ("data", "**/*.jsonl", "data/*", "data/*/*/*.jsonl", "**/documents/*"):
        assert list_names(pattern, tmp_path) == ["data/own/documents/a.jsonl"]
    assert list_names("data/out/**/*.jsonl", tmp_path) == ["data/out/documents/b.jsonl"]
    assert len(list_names("data/*/documents", tmp_path)) == 2


@pytest.mark.parametrize("name", ["manifest.json", "export.json", "run.json", "state.json"])
def test_foreign_summary_file_hides_nothing(save_file, tmp_path, name):
    save_file(f"data/set/{name}", json.dumps({"format": 1, "format_version": 1, "files": []}, indent=1).encode())
    save_file("data/set/a.arrow", b"rows")
    assert list_names("data", tmp_path) == ["data/set/a.arrow", f"data/set/{name}"]


@pytest.mark.parametrize("pattern", ["set", "set/train", "set/train/*.arrow", "**/*.arrow"])
def test_saved_dataset_yields_only_listed_files(save_file, tmp_path, pattern):
    for name, content in DATASET_FILES.items():
        save_file(f"set/train/{name}", content)
    assert list_names(pattern, tmp_path) == [f"set/train/data-0000{index}-of-00002.arrow" for index in range(2)]
    (tmp_path / "set/train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(UserError, match=r"lists data-00001-of-00002\.arrow, which is missing"):
        list_names(pattern, tmp_path)


@pytest.mark.parametrize("pattern", ["s3://bucket/set", "s3://bucket/set/*.arrow"])
def test_remote_saved_dataset_yields_only_listed_files(server, monkeypatch, pattern):
    pytest.importorskip("s3fs")
    options = {"skip_instance_cache": True, "endpoint_url": server.url, "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    server.files = {f"bucket/set/{name}": content for name, content in DATASET_FILES.items()}
    assert list_names(pattern, Path()) == [f"s3://bucket/set/data-0000{index}-of-00002.arrow" for index in range(2)]


@pytest.mark.parametrize("raw_name", [b"caf\xe9 100%.txt", b"\x93\xfa\x96{/a.txt"], ids=["latin-1", "shift-jis"])
def test_non_utf8_file_name_is_extracted(save_file, tmp_path, raw_name):
    save_file(f"data/{os.fsdecode(raw_name)}", b"text")
    workspace = Workspace(tmp_path / "workspace")
    write_listing(workspace, {"s": find_files(["data"], tmp_path)})
    [[result]] = run_stages(
        workspace.root, create_extract_stage(lambda: read_listing(workspace), {"s": ReadSettings()}, {})
    )
    table = pa.concat_tables(workspace.read_table(reference) for reference, _ in result.tables)
    assert table["text"].to_pylist() == ["text"]


@pytest.mark.parametrize("size", [100_000, 3 << 20])
def test_edit_that_keeps_size_and_mtime_changes_version(save_file, tmp_path, size):
    original = save_file("a.txt", b"a" * size)
    status = os.stat(original.url)
    assert find_files(["a.txt"], tmp_path) == [original]
    with open(original.url, "r+b") as stream:
        stream.seek(size // 2)
        stream.write(b"b")
    os.utime(original.url, ns=(status.st_atime_ns, status.st_mtime_ns))
    while os.stat(original.url).st_ctime_ns == status.st_ctime_ns:  # until the file system's clock ticks
        os.utime(original.url, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert find_files(["a.txt"], tmp_path)[0].version != original.version


@pytest.mark.parametrize("fault", [None, "unsized"])
def test_downloads_are_evicted_past_cache_limit(server, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv(cache.LIMIT_VARIABLE, str(2500 / 1e9))
    monkeypatch.setattr(cache, "_GRACE_SECONDS", 0)
    for index in range(8):
        server.files["list.txt"], server.faults = b"%d" % index * 1000, [fault]
        [file] = find_files([f"{server.url}/list.txt"], Path())
        assert fetch_local_copy(file).read_bytes() == server.files["list.txt"]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 3000
