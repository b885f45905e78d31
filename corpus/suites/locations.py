"""Finds a task's files: beside its definition, in a local directory of task data, or on the Hugging Face Hub."""

import glob
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.file_names import FORMAT_BY_EXTENSION, parse_extension
from corpusmill.corpus.storage.files import InputFile, is_remote
from corpusmill.corpus.storage.hub import clamp_hub_timeouts
from corpusmill.corpus.storage.inputs import find_files
from corpusmill.corpus.suites.definitions import TaskDefinition
from corpusmill.corpus.suites.registry import ResolvedTask

TASK_DATA_VARIABLE = "CORPUSMILL_TASK_DATA"

_warn_once = cache(logging.getLogger(__name__).warning)


def find_task_files(task: ResolvedTask, task_data: str | Path | None, *, train: bool = False) -> list[InputFile]:
    """Returns the files of `task` or, with `train`, those of its shots, of which there may be none."""
    files = find_local_files(task, task_data, train=train)
    return download_task_files(task.definition, train=train) if files is None else files


def find_local_files(
    task: ResolvedTask, task_data: str | Path | None, base_directory: Path = Path(), *, train: bool = False
) -> list[InputFile] | None:
    """Returns what `find_task_files` does, or None if the files must be downloaded.

    `task_data`, which defaults to TASK_DATA_VARIABLE, is relative to `base_directory`. It replaces the Hub entirely.
    """
    definition = task.definition
    paths = _list_paths(definition, train)
    if not definition.hub:
        return find_files(paths, Path(str(task.path)).parent)
    if not task_data:
        task_data, base_directory = os.environ.get(TASK_DATA_VARIABLE), Path()
    if not task_data:
        return None
    directory = base_directory / os.path.expanduser(task_data)
    if is_remote(str(task_data)) or not directory.is_dir():
        raise UserError(f"the task data {task_data} is not a local directory")
    splits = definition.train_splits if train else definition.splits
    local_paths = _find_in_directory(definition, directory, paths, splits)
    if not local_paths and not train:
        raise UserError(
            f"{task_data} has no data for the task {definition.name}: expected {definition.name}/{splits[0]}.jsonl "
            f"(or another format), or {definition.hub}/{paths[0]} as on the Hugging Face Hub"
        )
    return [_create_input_file(path, os.path.join(task_data, path.relative_to(directory))) for path in local_paths]


def download_task_files(definition: TaskDefinition, *, train: bool = False) -> list[InputFile]:
    """Returns the files at the pinned revision from the Hub's cache. Only a missing one causes a request."""
    import huggingface_hub

    clamp_hub_timeouts()
    files = []
    for path in _list_paths(definition, train):
        url = f"hf://datasets/{definition.hub}@{definition.revision}/{path}"
        try:
            cached_path = huggingface_hub.hf_hub_download(
                str(definition.hub), path, repo_type="dataset", revision=definition.revision
            )
        except (OSError, ValueError) as error:
            raise UserError(
                f"cannot download {url} for the task {definition.name} ({type(error.__cause__ or error).__name__}). "
                f"Check the network and HF_TOKEN, or give a local copy in --task-data or {TASK_DATA_VARIABLE}"
            ) from None
        files.append(_create_input_file(Path(cached_path), url))
    return files


def _list_paths(definition: TaskDefinition, train: bool) -> list[str]:
    paths = definition.train_files if train else definition.files
    subsets = definition.subsets or ["{subset}"]
    return list(dict.fromkeys(path.replace("{subset}", subset) for path in paths for subset in subsets))


def _find_in_directory(
    definition: TaskDefinition, directory: Path, hub_paths: Sequence[str], splits: Sequence[str]
) -> list[Path]:
    """Returns `hub_paths` in a copy of the repository under `directory`, or else the file TASK/SPLIT.EXTENSION."""
    hub = str(definition.hub)
    snapshot = f"datasets--{hub.replace('/', '--')}/snapshots/{definition.revision}"
    for root in (hub, hub.rpartition("/")[2], snapshot, definition.name):
        if hub_paths and all((directory / root / path).is_file() for path in hub_paths):
            return [directory / root / path for path in hub_paths]
    task_directory = directory / definition.name
    if directory.absolute().name == definition.name and not task_directory.is_dir():
        task_directory = directory
    for split in splits:
        for path in sorted(task_directory.glob(f"{glob.escape(split)}.*")):
            if parse_extension(path.name) in FORMAT_BY_EXTENSION:
                if split != splits[0]:
                    _warn_once(f"{definition.name}: reading {path}; published scores are of its {splits[0]} split")
                return [path]
    # `directory` may be the repository itself. This comes last, because repositories have paths in common.
    paths = [directory / path for path in hub_paths]
    return paths if all(map(Path.is_file, paths)) else []


def _create_input_file(path: Path, name: str) -> InputFile:
    [file] = find_files([str(path)], Path())
    return replace(file, name=name)
