"""Shortens the start of a process that runs Beam, by hiding the optional libraries that Beam would import."""

import gc
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# Beam imports whichever of these is installed, in every process, which doubles its start-up time. Our tasks use none
# of its I/O connectors, and no data frame is an element.
_CONNECTOR_MODULES = (
    "apache_beam.io.gcp.bigquery", "apitools", "azure", "boto3", "botocore", "google.api_core", "google.auth",
    "google.cloud", "hdfs", "pandas", "pymongo",
)  # fmt: skip
# At Python's default threshold, garbage collection takes a fifth of start-up.
_GC_THRESHOLD = 20_000


def import_beam_without_connectors() -> None:
    """Imports Beam's worker without cloud clients. A process that submits to Dataflow must not call this."""
    gc.set_threshold(_GC_THRESHOLD)
    with hide_modules(_CONNECTOR_MODULES):
        import apache_beam.runners.worker.sdk_worker  # noqa: F401


@contextmanager
def hide_modules(module_names: Sequence[str]) -> Iterator[None]:
    """Makes importing `module_names` fail inside the block, and silences the warnings about their absence."""

    class HidingFinder:  # Cython's import would return a None from sys.modules
        def find_spec(self, name: str, *_: Any) -> None:
            if name in module_names:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    sys.meta_path.insert(0, finder := HidingFinder())
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        sys.meta_path.remove(finder)
