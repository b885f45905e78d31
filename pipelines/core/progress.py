"""The events that workers send to the process that started the build, and the progress bars that show them."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.progress_bars import tqdm
from corpusmill.pipelines.core.workspace import CorruptWorkError

_LOG_INTERVAL_SECONDS = 15
# The record count comes last, since a narrow terminal truncates the line.
_STATUS_FORMAT = "{remaining} left, {rate_noinv_fmt}{postfix}"


class EmptySourceError(UserError):
    """Every document of a source that the build needs was dropped."""


@dataclass(frozen=True)
class StagePlanned:
    """The event that a stage's tasks are known."""

    title: str
    task_count: int
    reused_count: int
    byte_count: int  # of the tasks that will run


@dataclass(frozen=True)
class TaskProgress:
    """The event that a task has advanced. Its counts are cumulative, so that a task that runs twice counts once."""

    task_index: int  # in the latest plan
    byte_count: int = 0
    record_count: int = 0
    is_finished: bool = False


@dataclass(frozen=True)
class TaskFailed:
    """The event that a task, or a stage's plan, has raised an exception."""

    message: str
    is_user_error: bool  # otherwise `message` is a traceback
    corrupt_reference: str = ""  # the work file that failed its checksum, if that is the cause
    is_empty_source: bool = False


type Event = StagePlanned | TaskProgress | TaskFailed


@dataclass
class StageCounters:
    """The totals of all stages that share a title."""

    task_count: int = 0
    reused_count: int = 0
    finished_count: int = 0
    record_count: int = 0
    seconds: float = 0.0


class ProgressDisplay:
    """Draws one bar for each stage title. Stages run in series, so a TaskProgress belongs to the latest StagePlanned.

    If stderr is not a terminal, it prints a line at intervals instead.
    """

    def __init__(self, visible: bool) -> None:
        self.counters_by_title: dict[str, StageCounters] = {}
        self._visible = visible
        self._title = ""
        self._bar: tqdm | None = None
        self._started_at = self._planned_at = self._logged_at = 0.0
        self._total_bytes = self._processed_bytes = 0
        self._progress_by_task: dict[int, TaskProgress] = {}

    def show_event(self, event: Event | str) -> None:
        """Updates the bar or prints a message. For a TaskFailed, raises the exception that it describes."""
        match event:
            case str():
                self.print_message(event)
            case StagePlanned():
                self._start_stage(event)
            case TaskProgress():
                self._update_bar(event)
            case TaskFailed() if event.corrupt_reference:
                raise CorruptWorkError(event.corrupt_reference)
            case TaskFailed() if event.is_empty_source:
                raise EmptySourceError(event.message)
            case TaskFailed():
                raise (UserError if event.is_user_error else RuntimeError)(event.message)

    def print_message(self, line: str) -> None:
        """Prints `line` above the bar."""
        if self._visible:
            tqdm.write(line, file=sys.stderr)

    def close(self) -> None:
        """Replaces the current bar with a summary line."""
        if self._bar is None:
            return
        counters = self.counters_by_title[self._title]
        counters.seconds += time.monotonic() - self._started_at
        self._bar.close()
        self._bar = None
        reused = f" ({counters.reused_count} reused)" if counters.reused_count else ""
        summary = f"{_format_records(counters)}{counters.finished_count}/{counters.task_count} tasks{reused}"
        self.print_message(f"{self._title:16} {counters.seconds:7.1f} s  {summary}")

    def _start_stage(self, event: StagePlanned) -> None:
        if previous := self.counters_by_title.get(self._title):
            previous.finished_count = previous.task_count  # a worker that was killed may not have sent all its events
        if self._bar is None or event.title != self._title:
            self.close()
            self._title = event.title
            self._started_at = self._logged_at = time.monotonic()
            self._bar = tqdm(
                desc=f"{event.title:16}",
                total=event.byte_count,
                bar_format="{desc} {percentage:3.0f}%|{bar}| " + _STATUS_FORMAT,
                unit="B",
                unit_scale=True,
                smoothing=0,
                miniters=0,
                leave=False,
                dynamic_ncols=True,
                disable=not (self._visible and sys.stderr.isatty()),
            )
        counters = self.counters_by_title.pop(self._title, StageCounters())
        self.counters_by_title[self._title] = counters  # titles are ordered by when they last ran
        counters.task_count += event.task_count
        counters.reused_count += event.reused_count
        counters.finished_count += event.reused_count
        # Stages with the same title read different data, so each has its own rate and remaining time.
        self._total_bytes, self._processed_bytes = event.byte_count, 0
        self._planned_at, self._progress_by_task = time.monotonic(), {}
        self._bar.reset(event.byte_count)
        self._update_bar(TaskProgress(task_index=0))
        self._bar.refresh()

    def _update_bar(self, event: TaskProgress) -> None:
        assert self._bar is not None
        counters = self.counters_by_title[self._title]
        previous = self._progress_by_task.get(event.task_index, TaskProgress(event.task_index))
        current = TaskProgress(*map(max, vars(previous).values(), vars(event).values()))  # events may be reordered
        self._progress_by_task[event.task_index] = current
        finished_count = counters.finished_count + current.is_finished - previous.is_finished
        counters.finished_count = min(finished_count, counters.task_count)
        counters.record_count += current.record_count - previous.record_count
        counts = f"{counters.finished_count}/{counters.task_count} tasks, {_format_records(counters)}".rstrip(", ")
        self._processed_bytes += current.byte_count - previous.byte_count
        self._bar.set_postfix_str(counts, refresh=False)
        self._bar.update(current.byte_count - previous.byte_count)
        if self._bar.disable and time.monotonic() - self._logged_at >= _LOG_INTERVAL_SECONDS:
            self._log_status(counts)

    def _log_status(self, counts: str) -> None:
        self._logged_at = time.monotonic()
        seconds = self._logged_at - self._planned_at
        bar_format = f"{self._title:16} {{percentage:8.0f}}%  {_STATUS_FORMAT}"
        line = tqdm.format_meter(
            self._processed_bytes, self._total_bytes, seconds, unit="B", unit_scale=True, bar_format=bar_format
        )
        self.print_message(f"{line}, {counts}")


@contextmanager
def open_terminal_log() -> Iterator[IO[bytes]]:
    """Yields a pipe for subprocesses, whose lines are printed above the bar. In a notebook, stderr is not a file."""
    read_descriptor, write_descriptor = os.pipe()

    def print_lines() -> None:
        with open(read_descriptor, errors="replace") as lines:
            for line in lines:
                tqdm.write(line.rstrip("\n"), file=sys.stderr)

    thread = threading.Thread(target=print_lines, daemon=True)
    thread.start()
    try:
        with open(write_descriptor, "wb") as log:
            yield log
    finally:
        thread.join(timeout=5)  # a process that a user's filter started may still hold the pipe


def _format_records(counters: StageCounters) -> str:
    return f"{counters.record_count:,} records, " if counters.record_count else ""
