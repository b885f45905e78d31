"""Runs many jobs in one pair of processes, since starting a rank takes seconds. As a script, it is one rank."""

import gc
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock


def train_on_two_ranks(directory, jobs):
    """Runs `jobs`, each the arguments of `run_job`. UserErrors are written to node-N/errors.txt."""
    (directory / "jobs.json").write_text(json.dumps(jobs, default=str))
    variables = {
        "MASTER_ADDR": "127.0.0.1",
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, "-P", __file__, directory]
    ranks = [subprocess.Popen(command, env=os.environ | variables | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]
    try:
        assert [rank.wait(timeout=1800) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


class _InjectedFailureError(Exception):
    pass


def run_job(failing_step=None, max_measured_rows=None, **arguments):
    """Calls `train` or `finetune`. At `failing_step` it aborts after computing the gradient, without saving.

    `max_measured_rows` limits the rows of each source on which tokens per row are measured.
    """
    from corpusmill.trainer.engine.train_state import TrainState
    from corpusmill.trainer.finetuning.training import finetune
    from corpusmill.trainer.pretraining import data_order
    from corpusmill.trainer.training import train

    accumulate = TrainState.accumulate_gradients

    def accumulate_or_fail(state, step, batches):
        result = accumulate(state, step, batches)
        if step == failing_step:
            raise _InjectedFailureError
        return result

    with (
        mock.patch.object(TrainState, "accumulate_gradients", accumulate_or_fail),
        mock.patch.object(data_order, "_MAX_MEASURED_ROWS", max_measured_rows or data_order._MAX_MEASURED_ROWS),
        suppress(_InjectedFailureError),
    ):
        (finetune if "model" in arguments else train)(**arguments)


if __name__ == "__main__":
    gc.set_threshold(20_000)  # as the command does
    from corpusmill.corpus.errors import UserError
    from corpusmill.trainer.runtime.distributed import join_process_group

    directory = Path(sys.argv[1])
    node_directory = directory / f"node-{os.environ['RANK']}"  # so a relative path is one that the ranks do not share
    node_directory.mkdir()
    os.chdir(node_directory)
    with join_process_group(str(directory / "store")), open("errors.txt", "w") as error_file:
        for job in json.loads((directory / "jobs.json").read_text()):
            try:
                run_job(**job)
            except UserError as error:
                print(error, file=error_file)
    os._exit(0)
