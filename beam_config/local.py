"""Runs a Beam graph on this machine, in processes that a fork server creates and monitors.

Beam's own launcher would import every library again in each worker, and wait forever for one that has been killed.
"""

import os
import pickle
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.reduction import send_handle
from typing import IO, Any

from corpusmill.beam_config.job import BeamJob, JobFinished, ProcessExitError, start_process

_EXIT_TIMEOUT_SECONDS = 2  # for the server to kill and reap its children


@dataclass(frozen=True)
class RunJobRequest:
    """The request that a fork server run a job."""

    pickled_job: bytes  # only the driver loads it, since users' modules may start threads, which a fork would lose
    worker_count: int
    warm_up: Callable[[], None]
    socket_directory: str


@dataclass(frozen=True)
class StartWorkerRequest:
    """The driver's request that an idle worker connect to it."""

    worker_id: str
    control_address: str


class _Server(ExitStack):
    """A running fork server, which is stopped on exit."""

    def __init__(self, module_names: Sequence[str]) -> None:
        super().__init__()
        self.connection, self.process = self.enter_context(
            start_process("fork_server", module_names, subprocess.DEVNULL, exit_timeout_seconds=_EXIT_TIMEOUT_SECONDS)
        )

    @contextmanager
    def detect_exit(self) -> Iterator[None]:
        """Raises ProcessExitError if `connection` fails in the block, which must use no other pipe."""
        try:
            yield
        except (EOFError, ConnectionResetError, BrokenPipeError):
            raise ProcessExitError(self.process.wait()) from None

    def receive_message(self) -> Any:
        """Waits for the server's next message, and returns it."""
        with self.detect_exit():
            return self.connection.recv()


_idle_servers: list[_Server] = []


@contextmanager
def prestart_server(module_names: Sequence[str]) -> Iterator[None]:
    """Starts the server of the block's first `run_locally`, so that it imports while the caller plans the job."""
    _idle_servers.append(_Server(module_names))
    try:
        yield
    finally:
        if _idle_servers:
            with _idle_servers.pop() as server:
                server.process.kill()


def run_locally(
    job: BeamJob,
    log: IO[bytes],
    on_message: Callable[[Any], None],
    module_names: Sequence[str],
    warm_up: Callable[[], None],
) -> None:
    """Runs `job`, and calls `on_message` with each object that a task passes to `channel.send_message`.

    Every process inherits the imported `module_names`, and each that runs tasks what `warm_up` has loaded. Neither may
    start a thread, and `warm_up` must be picklable. On return or on an exception, every process has exited.
    """
    with (
        # In /tmp, because a socket's path is limited to about 100 bytes.
        tempfile.TemporaryDirectory(prefix="corpusmill-", dir="/tmp") as socket_directory,
        _idle_servers.pop() if _idle_servers else _Server(module_names) as server,
    ):
        with server.detect_exit():
            send_handle(server.connection, log.fileno(), server.process.pid)
            os.set_blocking(server.connection.fileno(), True)  # which send_handle clears under a default socket timeout
            server.connection.send(RunJobRequest(pickle.dumps(job), job.worker_count, warm_up, socket_directory))
        while not isinstance(message := server.receive_message(), JobFinished):
            if isinstance(message, ProcessExitError):
                raise message
            on_message(message)
