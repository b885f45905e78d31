"""What a cluster's workers need in order to run a build."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from corpusmill.corpus.filters.user_code import UserCode, find_external_modules
from corpusmill.corpus.storage.files import InputFile, is_remote
from corpusmill.corpus.vocabulary.settings import PretrainedVocabulary

_CLIENT_MODULE_BY_SCHEME = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}


@dataclass(frozen=True)
class WorkerRequirements:
    """The files and the modules that workers must be able to read and import."""

    locations: list[str]  # the work directory, and then every input file
    modules: tuple[str, ...]  # top-level modules besides ours: a store's client, and the imports of a user's code
    needs_network: bool


def find_requirements(inputs: Any, output_location: str, work_location: str) -> WorkerRequirements:
    """Searches `inputs`, any nesting of settings, lists and dicts, for files and users' code."""
    values = list(_walk_values(inputs))
    locations = [work_location, *(value.url for value in values if isinstance(value, InputFile))]
    schemes = {url.partition("://")[0].lower() for url in [output_location, *locations] if is_remote(url)}
    modules = {_CLIENT_MODULE_BY_SCHEME[scheme] for scheme in schemes & _CLIENT_MODULE_BY_SCHEME.keys()}
    modules.update(*(find_external_modules(value) for value in values if isinstance(value, UserCode)))
    needs_network = bool(schemes) or any(isinstance(value, PretrainedVocabulary) and not value.file for value in values)
    return WorkerRequirements(locations, tuple(sorted(modules)), needs_network)


def has_user_code(inputs: Any) -> bool:
    """Returns whether `inputs`, which are as in `find_requirements`, name a user's filter, step or scorer."""
    return any(isinstance(value, UserCode) for value in _walk_values(inputs))


def _walk_values(value: Any) -> Iterator[Any]:
    """Yields `value` and every value nested in it, so that no list of the settings that name files is needed."""
    yield value
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, InputFile)):
        value = vars(value)
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _walk_values(child)
