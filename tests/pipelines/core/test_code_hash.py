"""A task's key covers the code that it runs, and no more. Edits are made to a copy of the package."""

import ast
import importlib.metadata
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.caching import UserProvidedCacheLocator

import corpusmill
from corpusmill.corpus.demo.crawl import write_demo_inputs
from corpusmill.corpus.import_closure import compute_import_closure, list_modules
from corpusmill.pipelines.core import code_hash
from corpusmill.pipelines.core.tasks import TaskCache, serialize_task
from support.builds import (
    build,
    compute_checksums,
    list_stages_run,
    read_marker_times,
    run_successfully,
    sample_prose,
    write_jsonl,
    write_recipe,
)

PACKAGE = Path(corpusmill.__file__).parent
BUILD_MODULES = frozenset(list_modules("corpusmill.corpus") + list_modules("corpusmill.pipelines"))


@pytest.fixture
def package(tmp_path):
    """A copy of the package, with its compiled kernels."""
    return shutil.copytree(PACKAGE, tmp_path / "site" / "corpusmill", ignore=shutil.ignore_patterns("trainer"))


def create_environment(package, removed_names=(), **variables):
    environment = {name: value for name, value in os.environ.items() if name not in removed_names}
    return environment | {"PYTHONPATH": str(package.parent)} | variables


def append_comment(path):
    path.write_text(f"{path.read_text()}# edited\n")


def test_rebuild_after_edit_repeats_only_dependent_tasks(package, tmp_path):
    write_jsonl(tmp_path / "notes.jsonl", sample_prose(5))
    recipe, output = write_recipe(tmp_path, sources={"notes": {"paths": "notes.jsonl"}}), tmp_path / "out"
    build(recipe, output, until="documents")
    all_stages, expected_checksums = set(list_stages_run({}, output)), compute_checksums(output)

    def rebuild_corpus():
        previous_markers = read_marker_times(output)
        result = run_successfully(
            "build", recipe, "--out", output, "--until", "documents", env=create_environment(package)
        )
        assert "up to date" not in result.stderr and compute_checksums(output) == expected_checksums
        return set(list_stages_run(previous_markers, output))

    for path in (package / "corpus" / "report").glob("*.py"):
        append_comment(path)
    assert rebuild_corpus() == set()

    append_comment(package / "corpus" / "dedup" / "shingles.py")  # kernels that signatures.py imports
    repeated_stages = rebuild_corpus()
    assert {"dedup-sign", "documents", "summary"} <= repeated_stages
    assert {stage.removeprefix("check-") for stage in all_stages - repeated_stages} <= {"extract", "filter"}
    assert not {"extract", "filter"} & repeated_stages


def test_tasks_execute_only_files_in_their_closure(tmp_path, monkeypatch):
    recipe = write_demo_inputs(tmp_path / "sample")
    write_jsonl(tmp_path / "sample" / "benchmark.jsonl", sample_prose(1))
    run_task, executed_paths, unhashed_paths = TaskCache.run_task, set(), {}
    monitoring, tool_id = sys.monitoring, 4

    def record_call(code, _offset):
        if code.co_name != "<module>" and code.co_filename.startswith(str(PACKAGE)):
            executed_paths.add(Path(code.co_filename))
        return monitoring.DISABLE

    def trace_task(cache, directory, task, _report_progress):
        executed_paths.clear()
        monitoring.restart_events()
        result = run_task(cache, directory, task)
        paths = executed_paths - compute_import_closure(serialize_task(task)[1]).paths
        unhashed_paths.setdefault(task.function.__name__, set()).update(path.name for path in paths)
        return result

    monkeypatch.setattr(TaskCache, "run_task", trace_task)
    monitoring.use_tool_id(tool_id, "closure test")
    try:
        monitoring.register_callback(tool_id, monitoring.events.PY_START, record_call)
        monitoring.set_events(tool_id, monitoring.events.PY_START)
        build(recipe, tmp_path / "out", overrides=["decontaminate.against=[benchmark.jsonl]"])
    finally:
        monitoring.free_tool_id(tool_id)
    assert len(unhashed_paths) > 15
    import_hooks = {"kernel_cache.py", "user_code.py"}  # the second if an earlier test has loaded a filter
    assert {name: paths for name, paths in unhashed_paths.items() if paths - import_hooks} == {}


def test_extraction_closure_has_weights_and_lazy_readers_but_no_later_stage():
    modules = frozenset(["corpusmill.pipelines.stages.extract"])
    paths = {str(path.relative_to(PACKAGE)) for path in compute_import_closure(modules).paths}
    assert {"corpus/extraction/weights.npz", "corpus/readers/wikitext.py"} <= paths
    assert not {path.split("/")[1] for path in paths} & {"filters", "inspection", "recipe", "report", "vocabulary"}
    versions = code_hash.describe_code(modules)
    assert versions["numba"] == importlib.metadata.version("numba") and "tokenizers" not in versions


def test_closure_has_every_import_that_ast_finds():
    for module in BUILD_MODULES:
        tree = ast.parse(PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py").read_text())
        closure = compute_import_closure(frozenset([module]))
        statements = [node for node in tree.body if getattr(getattr(node, "test", None), "id", "") != "TYPE_CHECKING"]
        for node in (node for statement in statements for node in ast.walk(statement)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                top_level, *parts = f"{prefix}{alias.name}".split(".")
                bases = PACKAGE.joinpath(*parts), PACKAGE.joinpath(*parts[:-1])
                paths = {path for base in bases for path in (base.with_suffix(".py"), base / "__init__.py")}
                assert paths & closure.paths if top_level == "corpusmill" else top_level in closure.external_modules


def test_every_installed_library_has_version_in_key():
    libraries = compute_import_closure(BUILD_MODULES).external_modules & set(
        importlib.metadata.packages_distributions()
    )
    optional_libraries = {"backports"}  # imported only on Python 3.12
    assert libraries - code_hash._IGNORED_MODULES - optional_libraries <= code_hash.describe_installation().keys()


def test_kernel_is_recompiled_after_edit_to_imported_kernel(package):
    header = "from numba import njit\n{}\n@njit(cache=True)\n"
    inner_source = header.format("") + "def get_factor(): return {}\n"
    outer_source = (
        header.format("from corpusmill.corpus.inner import get_factor") + "def scale(x): return x * get_factor()"
    )
    (package / "corpus" / "outer.py").write_text(outer_source)
    script = "from corpusmill.corpus.outer import scale; print(scale(5), sum(scale.stats.cache_hits.values()))"
    environment = create_environment(package, ["NUMBA_CACHE_LOCATOR_CLASSES", "NUMBA_CACHE_DIR"])
    outputs = []
    for factor in (2, 30, 30):
        (package / "corpus" / "inner.py").write_text(inner_source.format(factor))
        outputs.append(subprocess.check_output([sys.executable, "-P", "-c", script], env=environment, text=True))
    assert outputs == ["10 0\n", "150 0\n", "150 1\n"]


def copy_compiled_kernels(package, cache):
    """Copies the installed package's compiled kernels to where numba looks for those of `package` in `cache`."""
    for path in (PACKAGE / "corpus").rglob("*.nb[ic]"):
        source_path = package / path.parent.parent.relative_to(PACKAGE) / "__init__.py"
        directory = cache / UserProvidedCacheLocator.get_suitable_cache_subpath(str(source_path))
        directory.mkdir(exist_ok=True)
        shutil.copy(path, directory)


def test_build_succeeds_without_writable_installation_or_home(package, tmp_path):
    # Files block the cache directories, since permissions do not bind root.
    for directory in {path.parent for path in package.rglob("*.py")}:
        shutil.rmtree(directory / "__pycache__", ignore_errors=True)
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    removed_names = "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "NUMBA_CACHE_LOCATOR_CLASSES"
    environment = create_environment(package, removed_names, HOME=str(tmp_path / "home"), TMPDIR=str(tmp_path))
    (package / "corpus" / "probe.py").write_text("import numba\nnumba.njit(cache=True)(lambda: 1)()\n")
    subprocess.run([sys.executable, "-P", "-c", "import corpusmill.corpus.probe"], env=environment, check=True)
    [cache] = tmp_path.glob("corpusmill-numba-*")
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700 and list(cache.rglob("probe.*.nbi"))

    copy_compiled_kernels(package, cache)
    write_jsonl(tmp_path / "notes.jsonl", sample_prose(3))
    recipe = write_recipe(tmp_path, sources={"notes": {"paths": "notes.jsonl"}})
    run_successfully("build", recipe, "--out", tmp_path / "out", "--until", "documents", env=environment)
    assert len(compute_checksums(tmp_path / "out")) > 1
    assert list(tmp_path.glob("corpusmill-numba-*")) == [cache]


def test_closure_has_term_lists_and_no_import_from_string():
    closure = compute_import_closure(BUILD_MODULES)
    assert "spam-zh.txt" in {path.name for path in closure.paths}
    assert "datasets" not in closure.external_modules
