"""The executor that runs a build on Beam: on this machine's cores, on Spark or on Dataflow."""

import dataclasses
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from corpusmill.beam_config.cluster import JobDetachedError, JobFailedError, Submission, run_on_cluster
from corpusmill.beam_config.job import BeamJob, ProcessExitError, check_beam_flags
from corpusmill.beam_config.local import run_locally
from corpusmill.beam_config.profiles import Dataflow, Profile, Spark
from corpusmill.beam_config.sizing import choose_worker_count, count_cores_per_worker
from corpusmill.corpus.errors import UserError
from corpusmill.pipelines.core.encryption import EncryptedWorkspace
from corpusmill.pipelines.core.jobs import delete_job
from corpusmill.pipelines.core.listing import FilesBySource, read_listing, write_listing
from corpusmill.pipelines.core.progress import ProgressDisplay, open_terminal_log
from corpusmill.pipelines.core.workspace import Workspace
from corpusmill.pipelines.executors.base import Executor, StageGraph
from corpusmill.pipelines.executors.events import (
    ClusterEventChannel,
    ClusterEventReader,
    ExecutionContext,
    LocalEventChannel,
)
from corpusmill.pipelines.executors.requirements import find_requirements, has_user_code
from corpusmill.pipelines.executors.warm_up import PRELOADED_MODULES, warm_up_worker

_LOG_FILE = "log.txt"
_DEFAULT_FILE_BYTES = 1 << 30  # assumed when a size is unknown: that of a Common Crawl file


class BeamExecutor(Executor):
    """Submits the stages to the Beam runner that `profile` names. The calling process never imports Beam.

    The constructor raises UserError, before anything is written, if the runner could not reach `output_location` or a
    file in `inputs`: any nesting of settings, lists and dicts, which is searched for files and users' code.
    """

    def __init__(
        self, workspace: Workspace, profile: Profile, output_location: str, inputs: Any, verbose: bool = False
    ) -> None:
        super().__init__(workspace)
        check_beam_flags(profile.beam_flags)
        self._profile, self._verbose = profile, verbose
        self._warm_up = partial(warm_up_worker, has_user_code(inputs))
        self._submission = None
        if isinstance(profile, Spark | Dataflow):
            self._submission = _prepare_submission(profile, inputs, output_location, workspace)

    def run_graph(self, graph: StageGraph, progress: ProgressDisplay) -> None:
        log_path = self.workspace.local_directory / _LOG_FILE
        log_hint = "" if self._verbose else f" (the log is {log_path})"
        with open_terminal_log() if self._verbose else log_path.open("wb") as log:
            try:
                if self._submission:
                    self._run_on_cluster(self._submission, graph, progress, log)
                else:
                    with self.workspace.create_scratch_directory() as scratch:
                        job = self._create_job(graph, LocalEventChannel(), scratch)
                        run_locally(job, log, progress.show_event, PRELOADED_MODULES, self._warm_up)
            except ProcessExitError as error:
                advice = "If memory ran out, use fewer --workers. " if error.exit_code == -signal.SIGKILL else ""
                raise UserError(f"a worker {error}{log_hint}. {advice}The same command continues the build") from None
            except JobFailedError as error:
                raise UserError(f"{error}{log_hint}") from None

    def _run_on_cluster(
        self, submission: Submission, graph: StageGraph, progress: ProgressDisplay, log: IO[bytes]
    ) -> None:
        profile = self._profile
        core_count = count_workers(profile, graph.files) * count_cores_per_worker(profile)
        channel = ClusterEventChannel.create_job(self.workspace, not profile.is_deferred, graph.build_id, core_count)
        reader, is_job_open = ClusterEventReader(channel), not channel.is_monitored

        def poll_events() -> None:
            with suppress(UserError, OSError):  # a storage outage here must stall only the progress bars, not the job
                for event in reader.read_new_events():
                    progress.show_event(event)

        try:
            job = self._create_job(graph, channel, f"{self.workspace.root}/{channel.directory}")
            run_on_cluster(submission, job, log, poll_events, progress.print_message)
        except JobDetachedError:
            is_job_open = True
            raise
        except JobFailedError:
            if failure := reader.read_failure():
                progress.show_event(failure)
            raise
        finally:
            if not is_job_open:
                delete_job(self.workspace, channel.directory)

    def _create_job(
        self, graph: StageGraph, channel: LocalEventChannel | ClusterEventChannel, job_directory: Path | str
    ) -> BeamJob:
        """Writes the list of input files into `job_directory`, encrypted, and returns the job that reads it."""
        profile, job_workspace = self._profile, EncryptedWorkspace(job_directory)
        write_listing(job_workspace, graph.files)
        worker_count = count_workers(profile, graph.files)
        context = ExecutionContext(
            self.workspace,
            channel,
            graph.build_id,
            worker_slot_count=None if self._submission else worker_count,
            gather_results=isinstance(profile, Dataflow),
        )
        load_files = partial(read_listing, job_workspace)
        add_graph = partial(_add_graph, dataclasses.replace(graph, files={}), load_files, context)
        return BeamJob(add_graph, worker_count, profile.beam_flags, self._verbose)


def _prepare_submission(
    profile: Spark | Dataflow, inputs: Any, output_location: str, workspace: Workspace
) -> Submission:
    from corpusmill.beam_config.dataflow import submit as dataflow
    from corpusmill.beam_config.spark import submit as spark

    requirements = find_requirements(inputs, output_location, str(workspace.root))
    profile.check_reachable(output_location, requirements.locations)
    if isinstance(profile, Dataflow):
        return dataflow.prepare_submission(profile, requirements.modules, output_location, str(workspace.root))
    print_message = partial(print, file=sys.stderr)
    return spark.prepare_submission(profile, requirements.modules, requirements.needs_network, print_message)


def count_workers(profile: Profile, files_by_source: FilesBySource) -> int:
    """Returns the number of cores for a build of `files_by_source`, or on Dataflow the initial number of machines."""
    sizes = (file.size or _DEFAULT_FILE_BYTES for files in files_by_source.values() for file in files)
    return choose_worker_count(profile, sum(sizes))


def _add_graph(
    graph: StageGraph, load_files: Callable[[], FilesBySource], context: ExecutionContext, pipeline: Any
) -> None:
    """Adds the stages of `graph` to the beam.Pipeline `pipeline`. Only the driver process calls this."""
    from corpusmill.pipelines.executors.beam_graph import add_stages

    add_stages(pipeline, graph.create_stages(load_files), context, graph.result_reference)
