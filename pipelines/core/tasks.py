"""Stages and tasks: the units in which a build is planned, distributed and resumed.

A task is a call of a pure function. Its key is a hash of the arguments and of the code that it can run, so a cached
result is reused exactly when neither has changed. A reference to an earlier task's file contains that task's key,
which propagates a change downstream.
"""

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Literal

import orjson
import xxhash
from pydantic import BaseModel, TypeAdapter

from corpusmill.corpus.storage.files import InputFile, compute_stable_name, is_remote
from corpusmill.pipelines.core.code_hash import describe_code
from corpusmill.pipelines.core.workspace import MARKER, TaskWorkspace, Workspace


@dataclass(frozen=True)
class Task[Result]:
    """A deferred call, as `create_task` returns it.

    Attributes:
        size: The approximate bytes that it reads, for load balancing and the progress bar.
        function: The function to call. Its first argument is a TaskWorkspace.
        args: Its other positional arguments.
        kwargs: Its keyword arguments.
    """

    size: int
    function: Callable[..., Result]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def create_task[**Arguments, Result](
    size: int,
    function: Callable[Concatenate[TaskWorkspace, Arguments], Result],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Task[Result]:
    """Creates a task, whose result is cached.

    Args:
        size: The approximate bytes that it reads.
        function: A pure function that takes a TaskWorkspace first. Its result is stored as JSON, and parsed by its
            return annotation.
        *args: Its other positional arguments: JSON values, dataclasses or settings.
        **kwargs: Its keyword arguments, of the same types.

    Returns:
        The task.
    """
    return Task(size, function, args, kwargs)


@dataclass(frozen=True, eq=False)
class Stage[Result]:
    """Tasks that can run in parallel once the stages in `needs` have finished.

    Attributes:
        name: Its directory in the workspace.
        title: The text of its progress bar. Consecutive stages with the same title share a bar.
        plan: Returns the tasks. It runs on a worker, and is given a list of results, in planned order, for each stage
            in `needs`.
        needs: The stages whose results it reads.
        cost: For the dry run. "linear" is proportional to the input, and "bounded" works on a sample of fixed size.
            "check" only validates earlier results, and is skipped, since a sample may keep nothing.
        user_code: The UserCode that defines its task functions, which is part of their keys.
    """

    name: str
    title: str
    plan: Callable[..., Iterable[Task[Result]]]
    needs: tuple["Stage[Any]", ...] = ()
    cost: Literal["linear", "bounded", "check"] = "linear"
    user_code: tuple[Any, ...] = ()


def sort_stages(*stages: Stage[Any]) -> list[Stage[Any]]:
    """Returns `stages` and their dependencies in topological order, and otherwise in the order given."""
    ordered: dict[Stage[Any], None] = {}

    def visit_stage(stage: Stage[Any]) -> None:
        if stage not in ordered:
            for dependency in stage.needs:
                visit_stage(dependency)
            ordered[stage] = None

    for stage in stages:
        visit_stage(stage)
    return list(ordered)


def compute_digest(*values: Any) -> str:
    """Returns a hash of `values`, which are JSON values, dataclasses or settings."""
    return xxhash.xxh3_128_hexdigest(_serialize_values(values, set()))


def serialize_task(task: Task[Any]) -> tuple[bytes, frozenset[str]]:
    """Returns the call as JSON, and the modules that define its function, its arguments' classes and Task."""
    function, classes = task.function, set[type]()
    call = _serialize_values([function.__module__, function.__qualname__, task.args, task.kwargs], classes)
    class_modules = (base.__module__ for cls in classes for base in cls.__mro__)
    return call, frozenset([__name__, function.__module__, *class_modules])


def _serialize_values(values: Any, seen_classes: set[type]) -> bytes:
    """Returns `values` as JSON, and adds the class of each dataclass and settings object to `seen_classes`."""

    def to_json_value(value: Any) -> Any:
        seen_classes.add(type(value))
        if isinstance(value, BaseModel):
            return [type(value).__name__, dict(value)]
        if isinstance(value, InputFile) and is_remote(value.url):  # signing a URL again does not change the file
            value = dataclasses.replace(value, url=compute_stable_name(value.url))
        elif isinstance(value, InputFile) and value.version:  # nor does moving the recipe's directory
            value = dataclasses.replace(value, url="")
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
        raise TypeError(f"a task's argument cannot be a {type(value).__name__}")

    return orjson.dumps(
        values, default=to_json_value, option=orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_NON_STR_KEYS
    )


@functools.cache
def _get_result_adapter(function: Callable[..., Any]) -> TypeAdapter[Any]:
    return TypeAdapter(typing.get_type_hints(function)["return"])


@dataclass(frozen=True)
class TaskCache:
    """Runs tasks, and caches each one's result in a marker file that is written after its other files."""

    workspace: Workspace

    def get_directory(self, stage_name: str, task: Task[Any], user_code_digest: str = "") -> str:
        """Returns the reference of the task's directory, STAGE/KEY."""
        call, modules = serialize_task(task)
        code = orjson.dumps([describe_code(modules), user_code_digest])
        return f"{stage_name}/{xxhash.xxh3_128_hexdigest(code + call)}"

    def load_result[Result](self, directory: str, task: Task[Result]) -> Result | None:
        """Returns the cached result, or None if there is none or one of its files is missing or has changed size."""
        return self._load_result(directory, task, self.workspace.files.get_size)

    def load_results[Result](self, stage_name: str, tasks: Sequence[tuple[str, Task[Result]]]) -> list[Result | None]:
        """Calls `load_result` for each directory and task. A remote stage is listed once, to save requests."""
        files = self.workspace.files
        if not files.is_remote:
            return [self.load_result(directory, task) for directory, task in tasks]
        sizes = files.list_sizes(stage_name)
        return files.map_concurrently(lambda pair: self._load_result(*pair, sizes.get), tasks)

    def run_task[Result](
        self, directory: str, task: Task[Result], report_progress: Callable[[int, int], None] = lambda *_: None
    ) -> Result:
        """Runs `task`, commits its files and result to `directory`, and returns the result."""
        with self.workspace.create_scratch_directory() as scratch:
            workspace = TaskWorkspace(self.workspace.root, directory, scratch, report_progress)
            adapter = _get_result_adapter(task.function)
            payload = adapter.dump_python(task.function(workspace, *task.args, **task.kwargs), mode="json")
            workspace.commit_result(payload)
        # Parsed from JSON, so that later stages see the same value as when it comes from the cache.
        return adapter.validate_python(payload)

    def _load_result[Result](
        self, directory: str, task: Task[Result], get_size: Callable[[str], int | None]
    ) -> Result | None:
        marker = self.workspace.read_marker(directory) if get_size(f"{directory}/{MARKER}") else None
        if marker and all(get_size(f"{directory}/{name}") == size for name, size in marker["files"].items()):
            return _get_result_adapter(task.function).validate_python(marker["result"])
        return None
