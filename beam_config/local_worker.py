"""The main functions of the driver and of each worker of a local run."""

import itertools
import logging
import pickle
from typing import Any

import apache_beam as beam
import grpc._server
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.transforms import userstate

from corpusmill.beam_config import channel
from corpusmill.beam_config.job import BeamJob, JobFinished
from corpusmill.beam_config.local import RunJobRequest, StartWorkerRequest

# None of our DoFns has state or timers. Beam would inspect every method of each one for them about twenty times.
userstate.get_dofn_specs = lambda _dofn: (set(), set())


@worker_handlers.WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)
class _RunningWorkerHandler(worker_handlers.GrpcWorkerHandler):
    """Replaces Beam's subprocess launcher: it requests one of the workers that are already running."""

    def __init__(self, _command: bytes, *services: Any) -> None:
        super().__init__(*services)

    def port_from_worker(self, address: str) -> str:
        return address

    def start_worker(self) -> None:
        channel.send_message(StartWorkerRequest(self.worker_id, self.control_address))

    def stop_worker(self) -> None:
        pass


def _use_unix_sockets(directory: str) -> None:
    """Makes gRPC listen on sockets in `directory`. Beam would open unauthenticated ports on every interface."""
    add_port, indices = grpc._server._Server.add_insecure_port, itertools.count()

    def add_socket(server: Any, _tcp_address: str) -> str:
        address = f"unix:{directory}/{next(indices)}"
        add_port(server, address)
        return address

    grpc._server._Server.add_insecure_port = add_socket


def run_driver(request: RunJobRequest) -> None:
    """Builds and runs the graph of the requested job. With one worker, it also runs the tasks."""
    job: BeamJob = pickle.loads(request.pickled_job)
    logging.basicConfig(level=logging.INFO if job.verbose else logging.WARNING, force=True)
    _use_unix_sockets(request.socket_directory)
    mode = "multi_processing" if job.worker_count > 1 else "in_memory"
    options = PipelineOptions(list(job.beam_flags), direct_num_workers=job.worker_count, direct_running_mode=mode)
    # FnApiRunner is explicit, because "DirectRunner" means Prism, a binary that Beam would download.
    pipeline = beam.Pipeline(FnApiRunner(), options)
    job.add_graph(pipeline)
    if job.worker_count == 1:
        request.warm_up()
    pipeline.run()
    channel.send_message(JobFinished())


def run_worker() -> None:
    """Runs the tasks that the driver sends."""
    request: StartWorkerRequest = channel.receive_message()
    SdkHarness(request.control_address, worker_id=request.worker_id).run()
