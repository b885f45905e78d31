"""The keys by which Spark assigns tasks to partitions."""

import os
import subprocess
import sys
from collections import Counter
from functools import reduce
from types import SimpleNamespace
from unittest.mock import Mock

import apache_beam as beam
import numpy as np
import pytest

from corpusmill.beam_config.job import create_worker_variables
from corpusmill.pipelines.core.workspace import Workspace
from corpusmill.pipelines.executors import beam_graph
from corpusmill.pipelines.executors.events import ExecutionContext, LocalEventChannel


def compute_spark_partition(encoded_key, partition_count):
    """Returns the partition that Spark's HashPartitioner gives for Java's Arrays.hashCode of `encoded_key`."""
    unsigned = reduce(lambda total, byte: (31 * total + byte) % 2**32, np.frombuffer(encoded_key, np.int8).tolist(), 1)
    return (unsigned - 2**32 * (unsigned >= 2**31)) % partition_count


@pytest.mark.parametrize(("task_count", "partition_count"), [(256, 1024), (1000, 1024), (90_000, 8192)])
def test_tasks_are_spread_evenly_over_spark_partitions(task_count, partition_count, tmp_path):
    context = ExecutionContext(Workspace(tmp_path), LocalEventChannel(), "build")
    plan_fn = beam_graph._PlanTasks(Mock(needs=(), user_code=()), 0, context)
    plan_fn._runner = Mock(plan_tasks=lambda _: [SimpleNamespace(task=SimpleNamespace(size=1))] * task_count)
    keys = [key for key, _ in plan_fn.process(b"")]
    coder = beam.coders.registry.get_coder(type(keys[0]))
    loads = Counter(compute_spark_partition(coder.encode(key), partition_count) for key in keys)
    assert len(set(keys)) == task_count and max(loads.values()) == -(-task_count // partition_count)


def test_fork_server_has_one_thread_and_no_optional_library_when_it_forks():
    script = """
import os, sys, psutil
from unittest.mock import Mock
from corpusmill.beam_config import fork_server
from corpusmill.pipelines.executors.warm_up import PRELOADED_MODULES, warm_up_worker
fork_server._ForkServer, fork_server.recv_handle = Mock(), lambda _: 2
fork_server.serve_job(Mock(), PRELOADED_MODULES)
assert "numba" not in sys.modules
warm_up_worker(has_user_code=False)
assert "pandas" not in sys.modules and psutil.Process().num_threads() == 1
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | create_worker_variables(), check=True)
