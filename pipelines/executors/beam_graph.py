"""Stages as Beam transforms. An element is a task or its result, never a document, so no text is shuffled.

To stay within Dataflow's limits, a stage's results are grouped under 100 integer keys before they become a side input,
and the graph holds no path or setting.
"""

import heapq
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import Any

import apache_beam as beam

from corpusmill.corpus.errors import UserError
from corpusmill.pipelines.core.progress import EmptySourceError, TaskFailed
from corpusmill.pipelines.core.tasks import Stage
from corpusmill.pipelines.core.workspace import CorruptWorkError, explain_full_disk
from corpusmill.pipelines.executors.base import PlannedTask, StageRunner
from corpusmill.pipelines.executors.events import ExecutionContext

Indexed = tuple[int, Any]
Keyed = tuple[bytes, Any]

# The fixed cost of a task, as a number of input bytes, so that many small tasks are spread over the workers too.
_TASK_OVERHEAD_BYTES = 50_000
_RESULT_SHARD_COUNT = 100
_JAVA_HASH_BASE, _KEY_DIGIT_COUNT = 31, 6


def add_stages(
    pipeline: beam.Pipeline, stages: Sequence[Stage[Any]], context: ExecutionContext, result_reference: str
) -> None:
    """Adds `stages` to `pipeline`, in series, and writes the last one's result to `result_reference` as JSON."""
    results: dict[Stage[Any], beam.PCollection] = {}
    for index, stage in enumerate(stages):
        previous_results = list(results.values())[-1:]
        inputs = [*previous_results, *(results[dependency] for dependency in stage.needs)]
        results[stage] = pipeline | stage.name >> RunStage(stage, index, inputs, context)
    results[stages[-1]] | "Save" >> beam.ParDo(_SaveResult(stages[-1], len(stages) - 1, context), result_reference)


class RunStage(beam.PTransform):
    """Plans a stage's tasks, assigns them to workers and runs the uncached ones. Outputs (index, result) for each."""

    def __init__(
        self, stage: Stage[Any], stage_index: int, inputs: list[beam.PCollection], context: ExecutionContext
    ) -> None:
        super().__init__()
        self._plan_fn = _PlanTasks(stage, stage_index, context)
        self._run_fn = _RunTasks(stage, stage_index, context)
        self._inputs, self._gather_results = inputs, context.gather_results

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        results = (
            begin
            | "Start" >> beam.Impulse()
            | "Plan" >> beam.ParDo(self._plan_fn, *map(beam.pvalue.AsList, self._inputs)).with_output_types(Keyed)
            | "Assign" >> beam.GroupByKey()
            | "Run" >> beam.ParDo(self._run_fn).with_output_types(Indexed)
        )
        if not self._gather_results:
            return results
        return (
            results
            | "Shard" >> beam.Map(lambda pair: (pair[0] % _RESULT_SHARD_COUNT, pair)).with_output_types(Indexed)
            | "Gather" >> beam.GroupByKey()
            | "Results" >> beam.FlatMap(lambda shard: shard[1]).with_output_types(Indexed)
        )


class _StageFn(beam.DoFn):
    """The base of a stage's DoFns, which reports their progress and failures."""

    def __init__(self, stage: Stage[Any], stage_index: int, context: ExecutionContext) -> None:
        self._channel = channel = context.event_channel
        send_event = partial(channel.send_event, stage_index)
        self._runner = StageRunner(
            stage, context.workspace, send_event, context.build_id, channel.progress_interval_seconds
        )

    @contextmanager
    def _report_failures(self) -> Iterator[None]:
        """Sends an exception to the process that started the build, because runners wrap it in their own."""
        self._channel.check_worker()
        try:
            yield
        except (UserError, OSError) as error:
            corrupt_reference = error.reference if isinstance(error, CorruptWorkError) else ""
            self._runner.send_event(
                TaskFailed(str(error), True, corrupt_reference, isinstance(error, EmptySourceError))
            )
            raise
        except Exception:
            self._runner.send_event(TaskFailed(f"stage {self._runner.name} failed:\n{traceback.format_exc()}", False))
            raise


class _PlanTasks(_StageFn):
    def __init__(self, stage: Stage[Any], stage_index: int, context: ExecutionContext) -> None:
        super().__init__(stage, stage_index, context)
        self._dependency_count, self._worker_slot_count = len(stage.needs), context.worker_slot_count
        self._plan = context.event_channel.store_planner(stage_index, stage.plan)

    @beam.typehints.no_annotations
    def process(self, _impulse: bytes, *inputs: list[Indexed]) -> Iterator[Keyed]:
        with self._report_failures():
            dependencies = inputs[len(inputs) - self._dependency_count :]
            tasks = self._plan(*([result for _, result in sorted(pairs, key=itemgetter(0))] for pairs in dependencies))
            largest_first = sorted(self._runner.plan_tasks(tasks), key=lambda planned: -planned.task.size)
        # On a cluster, a task's Beam key must not depend on which tasks have finished. When Spark loses an executor it
        # plans again and reruns only some keys, so a task that had moved to another key would be lost.
        slot_count = self._worker_slot_count
        assignments = _assign_tasks(largest_first, slot_count) if slot_count else enumerate(largest_first)
        return ((_encode_key(index), planned) for index, planned in assignments)


def _encode_key(index: int) -> bytes:
    """Returns `index` as base-31 digits, whose Java hash is a constant plus `index`.

    Spark partitions by that hash, so consecutive tasks go to consecutive partitions. Varints collide from 128 on.
    """
    return bytes(index // _JAVA_HASH_BASE**power % _JAVA_HASH_BASE for power in reversed(range(_KEY_DIGIT_COUNT)))


def _assign_tasks(largest_first: list[PlannedTask], slot_count: int) -> Iterator[tuple[int, PlannedTask]]:
    """Keys each task by the least loaded worker slot. The local runner assigns keys in turn and never rebalances."""
    loads = [(0, slot) for slot in range(slot_count)]
    for planned in largest_first:
        load, slot = loads[0]
        heapq.heapreplace(loads, (load + (0 if planned.is_cached else planned.task.size + _TASK_OVERHEAD_BYTES), slot))
        yield slot, planned


class _RunTasks(_StageFn):
    @beam.typehints.no_annotations
    def process(self, group: Keyed) -> Iterator[Indexed]:
        for planned in group[1]:
            with self._report_failures():
                result = self._runner.run_task(planned)
            yield planned.index, result

    def finish_bundle(self) -> None:
        self._channel.flush_progress()


class _SaveResult(_StageFn):
    @beam.typehints.no_annotations
    def process(self, indexed_result: Indexed, reference: str) -> None:
        with self._report_failures(), explain_full_disk(self._runner.workspace.local_directory):
            self._runner.workspace.write_json(reference, indexed_result[1])
