"""Builds on several hosts, each simulated by its own cache directory, contend for one corpus in a bucket."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import fsspec
import pytest

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.directories import ObjectStoreDirectory, open_directory
from corpusmill.pipelines.publishing import locks
from corpusmill.pipelines.publishing.commit import publish_corpus
from corpusmill.pipelines.publishing.output_directory import lock_output_directory, open_state
from support.publications import (
    NEW_FILES,
    OLD_FILES,
    name_by_checksum,
    prepare_publication,
    publish_fake_corpus,
    read_published_files,
)

remote = pytest.mark.parametrize("location", ["s3", "gs"], indirect=True)


@pytest.fixture
def second_host(tmp_path):
    @contextmanager
    def switch_host(on_wait):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
            patch.setattr(locks, "sleep", lambda seconds: on_wait())
            yield

    return switch_host


@pytest.fixture(autouse=True)
def no_background_renewal(monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0)
    monkeypatch.setattr(locks.Lease, "_renew_periodically", lambda self, ended: None)


@remote
def test_output_lock_rejects_second_host_until_lease_is_released(location, second_host):
    with lock_output_directory(location) as lock:
        with second_host(lock.check_held), pytest.raises(UserError, match="another build is writing"):
            publish_fake_corpus(location, NEW_FILES)
        publish_corpus(lock, *prepare_publication(lock, OLD_FILES))
    with second_host(pytest.fail):
        publish_fake_corpus(location, NEW_FILES)
    assert read_published_files(location) == name_by_checksum(NEW_FILES)


@remote
def test_stalled_build_loses_lease_and_publishes_nothing(location, second_host):
    with lock_output_directory(location) as lock:
        arguments = prepare_publication(lock, OLD_FILES)
        with second_host(lambda: None):
            publish_fake_corpus(location, NEW_FILES)
        with pytest.raises(UserError, match="took over"):
            publish_corpus(lock, *arguments)
    assert read_published_files(location) == name_by_checksum(NEW_FILES)


@remote
def test_same_host_takes_stale_lease_without_waiting(location, monkeypatch):
    with lock_output_directory(location) as lock:
        [lease] = lock.state.files.list_sizes("leases")
        stale_content = lock.state.files.read(lease)
    lock.state.files.write(lease, stale_content)
    monkeypatch.setattr(locks, "sleep", pytest.fail)
    publish_fake_corpus(location, NEW_FILES)
    assert read_published_files(location) == name_by_checksum(NEW_FILES)


@pytest.mark.parametrize("location", ["s3"], indirect=True)  # the GCS emulator ignores conditions on a write
def test_one_of_two_simultaneous_contenders_gets_lease(location, monkeypatch):
    state, barrier, create = (
        open_state(open_directory(location)),
        threading.Barrier(2, timeout=120),
        ObjectStoreDirectory.create,
    )
    state.local_directory.mkdir(parents=True)
    create_lock = threading.Lock()  # moto does not test and write in one step, as S3 does

    def create_together(*args):
        barrier.wait()
        with create_lock:
            create(*args)

    def contend_for_lease():
        with locks.Lease(state, state.files).acquire_lease() as check:
            check()

    monkeypatch.setattr(ObjectStoreDirectory, "create", create_together)
    with ThreadPoolExecutor(2) as pool:
        outcomes = [pool.submit(contend_for_lease), pool.submit(contend_for_lease)]
    assert sorted(type(outcome.exception()).__name__ for outcome in outcomes) == ["NoneType", "UserError"]


@pytest.mark.parametrize("location", ["s3"], indirect=True)
def test_same_bucket_name_on_another_endpoint_has_its_own_file_lock(location, monkeypatch):
    first_directory = open_state(open_directory(location)).local_directory
    assert open_state(open_directory(location)).local_directory == first_directory
    address = os.environ["AWS_ENDPOINT_URL"].replace("127.0.0.1", "localhost")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": address})
    assert open_state(open_directory(location)).local_directory != first_directory
