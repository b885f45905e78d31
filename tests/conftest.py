import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from corpusmill.corpus.storage.hub import clamp_hub_timeouts

# Nothing may ask a cloud's metadata address for credentials.
os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1")
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # or gcsfs asks Google, over gRPC, what kind a bucket is

# Each xdist worker has one core. More OpenMP or BLAS threads would spin on the core that the other worker needs.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

# uv installs no bytecode. Where the environment forbids writing it, every subprocess would compile torch or Beam again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A small build or run would wait for the disk for up to a quarter of its time. Subprocesses still call the real one.
os.fsync = lambda descriptor: None

clamp_hub_timeouts()  # for the tests' own calls to transformers; subprocesses inherit the unclamped variables

# A background job inherits ignoring Ctrl-C, and would pass that on to the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

gc.set_threshold(20_000)  # as the command does

# Files start in this order; "*" stands for the rest. Spark's file is the longest. Its first build compiles most numba
# kernels, while the other worker runs tests that need few, so that no kernel is compiled twice.
_PATH_ORDER = (
    "beam_config/test_spark.py",
    "trainer/inference/test_published_models.py",
    "trainer/engine/test_launcher.py",
    "trainer/",
    "beam_config/",
    "cli/",
    "pipelines/",
    "*",
    "corpus/report/",
)


def pytest_collection_modifyitems(items):
    def get_order_index(item):
        path = item.nodeid.removeprefix("tests/")
        return _PATH_ORDER.index(next(filter(path.startswith, _PATH_ORDER), "*"))

    items.sort(key=get_order_index)


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    """Excludes the imported modules from garbage collection, where they would cost a second in each full pass."""
    gc.freeze()
    try:
        return (yield)
    finally:
        gc.unfreeze()  # or Triton reports its objects as leaks at exit


@pytest.fixture(scope="session")
def shared_data():
    """Real pages and texts, which are kept beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("../shared is absent")
    return directory
