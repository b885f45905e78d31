"""The real job request, sent to a fake service. These tests never contact Google."""

import importlib.metadata
import io
import json
import os
import re
import subprocess
import sys
import uuid
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
import yaml

from corpusmill import corpus
from corpusmill.beam_config import channel
from corpusmill.beam_config.cluster import JobAddress, JobDetachedError
from corpusmill.beam_config.dataflow import monitor
from corpusmill.beam_config.dataflow.submit import create_options
from corpusmill.beam_config.profiles import Dataflow, load_profile
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import load_manifest
from corpusmill.corpus.storage.directories import open_directory
from corpusmill.corpus.storage.files import InputFile
from corpusmill.pipelines.core.jobs import list_open_jobs
from corpusmill.pipelines.core.workspace import Workspace
from corpusmill.pipelines.planning.plan import plan_build
from support import dataflow
from support.buckets import run_gcs_server
from support.builds import COMMAND, build, get_error_message, run_corpusmill, sample_prose, write_jsonl, write_recipe
from support.graphs import decode_layers
from support.spark import UNWRITABLE_HOME

RUNNER_FLAGS = ["--runner", "dataflow", "--project", dataflow.PROJECT, "--region", dataflow.REGION]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataflow")
    with run_gcs_server(), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        open_directory("gs://bucket").move_file(write_jsonl(directory / "notes.jsonl", sample_prose(5)), "notes.jsonl")
        source = {"paths": "gs://bucket/notes.jsonl", "filters": [], "languages": "all"}
        yield write_recipe(directory, sources={"notes": source}, dedup=False)


@pytest.fixture
def output_url():
    return f"gs://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def messages(monkeypatch):
    """The messages that the driver sends, when it runs in this process and does not wait between polls."""
    monkeypatch.setattr(channel, "send_message", (sent_messages := []).append)
    monkeypatch.setattr(monitor, "_POLL_SECONDS", 0)
    return sent_messages


def read_staged_files(job):
    """Returns the graph and the wheel that the Job message `job` names."""
    store = open_directory("gs://bucket")
    [wheel] = [package for package in job.environment.worker_pools[0].packages if package.name.endswith(".whl")]
    graph = store.read(job.environment.sdk_pipeline_options["options"]["pipelineUrl"].removeprefix("gs://bucket/"))
    return graph, store.read(wheel.location.removeprefix("storage.googleapis.com/bucket/"))


def run_worker(job, directory):
    """Runs the staged graph of `job` from its wheel, with an unwritable home, and returns what the worker reports."""
    graph, wheel = read_staged_files(job)
    (directory / "graph.pb").write_bytes(graph)
    zipfile.ZipFile(io.BytesIO(wheel)).extractall(directory / "site")
    for path in (package := Path(corpus.__file__).parent).rglob("*.nb[ic]"):  # or the worker compiles the kernels again
        copy = directory / "site" / "corpusmill" / "corpus" / path.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        path.copy(copy)
    removed_names = {"XDG_CACHE_HOME", "OPENBLAS_NUM_THREADS"}
    environment = {name: value for name, value in os.environ.items() if name not in removed_names}
    python_path = os.pathsep.join([str(directory / "site"), *sys.path])
    environment |= {"PYTHONPATH": python_path, "HOME": UNWRITABLE_HOME, "TMPDIR": str(directory)}
    command = [sys.executable, "-P", dataflow.__file__, directory / "graph.pb", directory / "site"]
    return json.loads(subprocess.check_output(command, env=environment))


def test_staged_graph_and_wheel_build_corpus(recipe, output_url, service, tmp_path):
    command = [*COMMAND, "build", recipe, "--out", output_url, "--until", "documents", "--workers", "7", *RUNNER_FLAGS]
    with subprocess.Popen([*command, "--", *service.flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            while not service.polled.wait(0.2):
                assert process.poll() is None, process.stderr.read()
            service.poll_errors.append(429)
            service.tokens.clear()
            worker = run_worker(service.job, tmp_path)
            service.state = "JOB_STATE_DONE"
            _, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 0, stderr
    assert "5 records, 1/1 tasks" in stderr and "jobs/us-central1/job-1" in stderr and "will keep trying" in stderr
    assert load_manifest(output_url).files == build(recipe, tmp_path / "local", until="documents").files
    assert worker["package"].startswith(str(tmp_path / "site")) and worker["thread_count"] == "1"

    [pool] = service.job.environment.worker_pools
    assert (pool.num_workers, pool.autoscaling_settings.max_num_workers) == (1, 7)
    assert pool.num_threads_per_worker == 0  # it is for each machine, and unset means one for each core
    assert pool.worker_harness_container_image.endswith("python{}.{}_sdk:2.79.0".format(*sys.version_info))
    assert pool.ip_configuration.name == "WORKER_IP_PRIVATE" and "add --public-ips" in stderr
    [distribution] = importlib.metadata.distributions(path=[str(tmp_path / "site")])
    expected_pins = {f"{name}=={importlib.metadata.version(name)}" for name in ("pyarrow", "llvmlite", "gcsfs")}
    assert expected_pins <= set(distribution.requires)
    assert not [line for line in distribution.requires if line.startswith(("corpusmill", "torch", "pyspark"))]


def test_request_for_large_crawl_is_small_and_holds_no_secret(recipe, output_url, service):
    urls = [f"https://user:hunter2@crawl.example/{uuid.uuid4()}.warc.gz" for _ in range(20_000)]
    plan = plan_build(recipe, ["dedup=true"])
    source = plan.recipe.sources["notes"].model_copy(update={"paths": tuple(urls)})
    files = {"notes": [InputFile(url.rpartition("/")[2], url, 1 << 30, "") for url in urls]}
    plan = replace(plan, recipe=plan.recipe.model_copy(update={"sources": {"notes": source}}), files=files)
    service.state = "JOB_STATE_FAILED"
    profile = load_profile("dataflow", service.flags, project=dataflow.PROJECT, region=dataflow.REGION, public_ips=True)
    with pytest.raises(UserError, match="the Dataflow job ended as FAILED; see https://"):
        build(plan, output_url, runner=profile)
    [pool] = service.job.environment.worker_pools
    assert (pool.num_workers, pool.autoscaling_settings.max_num_workers) == (25, 25)
    assert "min_num_workers=25" in service.job.environment.service_options
    assert pool.ip_configuration.name == "WORKER_IP_PUBLIC"
    graph, _ = read_staged_files(service.job)
    print(f"request: {service.request_bytes:,} bytes; graph: {len(graph):,} bytes")
    assert service.request_bytes + len(graph) < 1_000_000  # Dataflow's limit is 10 MB
    request_layers = decode_layers(graph) + decode_layers(type(service.job).to_json(service.job).encode())
    assert b"jobs/" in request_layers and b"hunter2" not in request_layers and b".warc.gz" not in request_layers
    for directory in (open_directory(output_url), open_directory(f"{output_url}.work")):
        names = directory.list_sizes()
        assert names and [name for name in names if b"hunter2" in directory.read(name)] == []


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--max_num_workers=3"], (3, 3, ["min_num_workers=3"])),
        (["--num_workers=40"], (40, 40, ["min_num_workers=40"])),
        (["--dataflow_service_options=min_num_workers=2"], (10, 25, ["min_num_workers=2"])),
        (["--autoscaling_algorithm=NONE"], (10, 25, None)),
    ],
)
def test_beam_flags_override_pool_size(flags, expected):
    profile = Dataflow(project="p", region="r", beam_flags=flags)
    values = create_options(profile, 10, "gs://bucket/out", "gs://bucket/work").get_all_options()
    assert (values["num_workers"], values["max_num_workers"], values["dataflow_service_options"]) == expected


def test_job_outlives_failed_polls(service, messages):
    service.poll_errors, service.state = [401, 401, 401, 403, 404, 429, 500, 503], "JOB_STATE_DONE"
    monitor.supervise_job(partial(dataflow.create_job_handle, service.endpoint))
    assert (service.poll_errors, service.state, messages[-1]) == ([], "JOB_STATE_DONE", JobAddress(None))
    assert sum("will keep trying" in (message.text or "") for message in messages) == 1


def test_job_is_left_running_when_credentials_stay_expired(service, messages, monkeypatch):
    monkeypatch.setattr(monitor, "_OUTAGE_TIMEOUT_SECONDS", 0)
    job = dataflow.create_job_handle(service.endpoint)
    assert job.fetch_state() == "RUNNING"
    service.revoke_credentials()
    with pytest.raises(JobDetachedError, match=r"key has expired.*left running at https://.*/job-1"):
        monitor.supervise_job(lambda: job)
    assert JobAddress(None) not in messages


def test_job_that_is_left_running_keeps_its_plans(recipe, output_url, monkeypatch):
    monkeypatch.setattr(
        "corpusmill.pipelines.executors.beam.run_on_cluster", Mock(side_effect=JobDetachedError("lost"))
    )
    assert "lost" in get_error_message("build", recipe, "--out", output_url, *RUNNER_FLAGS)
    assert len(list_open_jobs(Workspace(f"{output_url}.work"))) == 1


@pytest.mark.parametrize(("cancel_errors", "is_cancelled"), [([400, 503], True), ([403], False)])
def test_job_is_cancelled_although_polls_fail(cancel_errors, is_cancelled, service, messages, monkeypatch):
    monkeypatch.setattr(monitor, "_wait_for_terminal_state", Mock(side_effect=SystemExit))
    monkeypatch.setattr(monitor, "_CANCEL_TIMEOUT_SECONDS", 120 if is_cancelled else 0)
    service.poll_errors, service.cancel_errors = [403] * 10, list(cancel_errors)
    with pytest.raises(SystemExit):
        monitor.supervise_job(partial(dataflow.create_job_handle, service.endpoint))
    assert (service.state == "JOB_STATE_CANCELLED", JobAddress(None) in messages) == (is_cancelled, is_cancelled)


def test_service_rejects_unknown_field(service):
    service.tokens.add("token")
    path = f"/v1b3/projects/{dataflow.PROJECT}/locations/{dataflow.REGION}/jobs"
    status, reply = service.handle_request("POST", path, "token", b'{"environment": {"workerPols": []}}')
    assert status == 400 and "workerPols" in reply["error"]["message"]


@pytest.fixture
def run_dry_run(recipe, output_url, service, tmp_path):
    """A function that returns the result of a dry run with the given settings of a profile."""

    def run_with_settings(**settings):
        profile = {"runner": "dataflow", "project": dataflow.PROJECT, "region": dataflow.REGION} | settings
        (tmp_path / "cloud.yaml").write_text(yaml.safe_dump(profile | {"beam_flags": service.flags}))
        arguments = ["--out", output_url, "--until", "documents", "--runner", tmp_path / "cloud.yaml"]
        with patch("corpusmill.pipelines.planning.cluster_preview.check_beam_flags"):  # it starts a process
            return run_corpusmill("build", recipe, *arguments, "--dry-run")

    return run_with_settings


def test_dry_run_checks_profile_and_creates_nothing(run_dry_run, output_url, service):
    result = run_dry_run()
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"^ok +(\w+):", result.stdout, re.M) == ["read", "write", "write", "Dataflow", "Python", "memory"]
    assert "Expect 1 n2-standard-4 machine with 4 cores in all, for <0.01 hours" in result.stdout
    download_bytes = 1000 * float(re.search(r"download ([\d.]+) kB", result.stdout)[1])
    assert download_bytes == pytest.approx(open_directory("gs://bucket").get_size("notes.jsonl"), rel=0.01)
    assert service.job is None and not open_directory(output_url).list_sizes()
    assert not open_directory(f"{output_url}.work").list_sizes()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"machine_type": "n2-highcpu-8"}, "memory: machine_type=n2-highcpu-8 has less than the 3 GB"),
        ({"machine_type": "n2-custom-8-16384"}, "memory: machine_type=n2-custom-8-16384 has less"),
        ({"project": "other-project"}, "Dataflow: Google Cloud refused a request for project other-project"),
        ({"bucket": "gone"}, "Dataflow: the bucket of gs://gone/"),
    ],
)
def test_dry_run_names_failed_check(run_dry_run, settings, expected):
    result = run_dry_run(**settings)
    assert result.returncode == 1 and f"failed     {expected}" in result.stdout


def test_dry_run_names_expired_credentials(run_dry_run, service):
    service.revoke_credentials()
    assert re.search("failed +Dataflow: .*key has expired.*gcloud auth application-default login", run_dry_run().stdout)
