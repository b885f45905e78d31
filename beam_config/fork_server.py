"""The program that imports the libraries of a local run once, forks its driver and workers, and relays their messages.

It starts no thread and opens no gRPC channel, so forking it is safe. The caller's own process may have done both.
"""

import gc
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.reduction import recv_handle

from corpusmill.beam_config import channel
from corpusmill.beam_config.imports import import_beam_without_connectors
from corpusmill.beam_config.job import JobFinished, ProcessExitError
from corpusmill.beam_config.local import RunJobRequest, StartWorkerRequest


class _ForkServer:
    """Runs one job for the process at the other end of `parent`."""

    def __init__(self, parent: Connection) -> None:
        self._parent = parent
        self._pid_by_connection: dict[Connection, int] = {}

    def run_job(self, request: RunJobRequest) -> None:
        """Runs the job, and sends its outcome once every child has exited. Stops early if the parent disconnects."""
        from corpusmill.beam_config.local_worker import run_driver, run_worker

        try:
            self._fork_child(partial(run_driver, request))
            idle_workers = []
            if request.worker_count > 1:
                request.warm_up()
                idle_workers = [self._fork_child(run_worker) for _ in range(request.worker_count)]
            outcome = self._relay_messages(idle_workers)
        finally:
            for pid in self._pid_by_connection.values():
                os.kill(pid, signal.SIGKILL)  # safe at any moment, since a task's marker is written last
            for pid in self._pid_by_connection.values():
                os.waitpid(pid, 0)
        if outcome:
            self._parent.send(outcome)

    def _fork_child(self, main: Callable[[], None]) -> Connection:
        connection, child_connection = Pipe()
        gc.freeze()  # so that no child scans the inherited objects, which would also copy their pages
        if pid := os.fork():
            child_connection.close()
            self._pid_by_connection[connection] = pid
            return connection
        try:
            gc.enable()
            for inherited_connection in (self._parent, connection, *self._pid_by_connection):
                inherited_connection.close()
            channel.connect_to_parent(os.dup(child_connection.fileno()))
            with channel.forward_warnings(channel.send_message):
                main()
            channel.receive_message()  # blocks until the server kills this process, which takes an exit for a crash
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _relay_messages(self, idle_workers: list[Connection]) -> JobFinished | ProcessExitError | None:
        while self._parent not in (ready := wait([self._parent, *self._pid_by_connection])):
            # The driver is read last, so that a worker's report of a failure precedes the exit that it causes.
            connection = next(child for child in reversed(self._pid_by_connection) if child in ready)
            try:
                message = connection.recv()
                if isinstance(message, StartWorkerRequest):
                    connection = idle_workers.pop()
                    connection.send(message)
                    continue
            except (EOFError, OSError):
                _, status = os.waitpid(self._pid_by_connection.pop(connection), 0)
                return ProcessExitError(os.waitstatus_to_exitcode(status))
            if isinstance(message, JobFinished):
                return message
            self._parent.send(message)
        return None


def serve_job(parent: Connection, module_names: Sequence[str]) -> None:
    """Imports Beam and `module_names`, and then runs the job that `parent` sends after the descriptor of its log."""
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")  # which importing pyarrow would start
    gc.disable()  # imports leave little garbage
    try:
        import_beam_without_connectors()
        for name in ("corpusmill.beam_config.local_worker", *module_names):
            importlib.import_module(name)
    finally:  # so that the traceback of a failed import is logged too
        log_descriptor = recv_handle(parent)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log_descriptor, stream.fileno())
    _ForkServer(parent).run_job(parent.recv())


if __name__ == "__main__":
    serve_job(Connection(int(sys.argv[1])), sys.argv[2:])
    os._exit(0)  # without the interpreter's slow finalization
