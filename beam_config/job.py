"""The job that every Beam runner is given, and the subprocesses that run it. The caller never imports Beam."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

from corpusmill.corpus.errors import UserError

# There is a process for each core already, so numerical libraries get one thread.
_SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
PYTHON_MEMORY_GB = 3  # what a cluster must have for each core; the largest task of a whole crawl takes 1.7


@dataclass(frozen=True)
class BeamJob:
    """A Beam graph, with the options to run it with."""

    add_graph: Callable[[Any], None]  # takes a beam.Pipeline; must be picklable
    worker_count: int  # with one, the local driver does the work itself
    beam_flags: Sequence[str] = ()
    verbose: bool = False


class JobFinished:
    """The driver's message that the job has succeeded."""


class ProcessExitError(Exception):
    """A driver or worker process exited before the job had finished."""

    def __init__(self, exit_code: int) -> None:
        super().__init__(exit_code)
        self.exit_code = exit_code

    def __str__(self) -> str:
        code = self.exit_code
        return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"


def count_available_cores() -> int:
    """Returns the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def create_worker_variables() -> dict[str, str]:
    """Returns the environment variables to set on a cluster's workers, which do not inherit this process's."""
    from corpusmill.corpus.storage.retries import RETRIES_VARIABLE
    from corpusmill.corpus.storage.stream_slots import STREAMS_VARIABLE

    forwarded = {name: os.environ[name] for name in (STREAMS_VARIABLE, RETRIES_VARIABLE) if name in os.environ}
    return _SINGLE_THREAD_ENVIRONMENT | forwarded


def check_beam_flags(flags: Sequence[str]) -> None:
    """Raises UserError if Beam would ignore or reject one of `flags`. Beam itself only logs an unknown flag."""
    if flags:
        result = subprocess.run(
            _create_command("flags", *flags), env=_create_environment(), capture_output=True, text=True
        )
        if result.returncode:
            raise UserError((result.stderr.splitlines() or ["Beam's flags could not be checked"])[-1])


@contextmanager
def start_process(
    module: str,
    arguments: Sequence[str],
    log: IO[bytes] | int,
    wrapper: Sequence[str] = (),
    exit_timeout_seconds: float = 0,
) -> Iterator[tuple[Connection, subprocess.Popen[bytes]]]:
    """Runs `module` of this package in a subprocess, and yields a connection to it with the process.

    On exit it closes the connection, which asks the process to stop, and kills it after `exit_timeout_seconds`.
    """
    parent_connection, child_connection = Pipe()
    with child_connection:
        process = subprocess.Popen(
            [*wrapper, *_create_command(module, str(child_connection.fileno()), *arguments)],
            env=_create_environment(),
            pass_fds=[child_connection.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,  # Ctrl-C reaches only the parent, which stops its children
        )
    try:
        yield parent_connection, process
    finally:
        parent_connection.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(exit_timeout_seconds)
        finally:
            kill_process_group(process.pid)  # safe at any moment, since a task's marker is written last
            process.wait()


def kill_process_group(leader_pid: int) -> None:
    """Sends SIGKILL to the process group of `leader_pid`, if it still exists."""
    with suppress(ProcessLookupError, PermissionError):  # macOS raises PermissionError for a group that has exited
        os.killpg(leader_pid, signal.SIGKILL)


def _create_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", f"{__package__}.{module}", *arguments]


def _create_environment() -> dict[str, str]:
    return os.environ | _SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
