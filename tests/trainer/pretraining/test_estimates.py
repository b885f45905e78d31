"""The dry run's estimates, and the refusal of a model that cannot fit."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.directories import open_directory
from corpusmill.trainer.config.validation import parse_settings
from corpusmill.trainer.engine import memory
from corpusmill.trainer.engine.memory import MemoryEstimator
from corpusmill.trainer.engine.train_state import TrainState
from corpusmill.trainer.families import load_family
from corpusmill.trainer.pretraining.estimates import estimate_training
from corpusmill.trainer.pretraining.job import PretrainingJob
from corpusmill.trainer.runtime import hardware
from corpusmill.trainer.runtime.distributed import DistributedContext
from corpusmill.trainer.training import train
from support.runs import MICRO_OVERRIDES, read_metrics


def build_job(corpus, name, size, **changes):
    family = load_family(name)
    return PretrainingJob(
        family, open_directory(corpus), corpus / "unused", parse_settings(changes, family.get_size_settings(size))
    )


def measure_peak_bytes(job):
    """Sums the profiler's record of every allocation, over two steps."""
    rows = range(job.settings.batch_size)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        state = TrainState(job, DistributedContext(torch.device("cpu")), None)
        for step in (1, 2):
            state.accumulate_gradients(step, job.build_batches(step, rows, len(rows)))
            state.update_weights(1e-3)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return torch.tensor([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]).cumsum(0).max().item()


@pytest.mark.parametrize(("name", "recompute"), [("gpt2", False), ("llama", False), ("gpt2", True)])
def test_memory_estimate_is_within_20_percent_of_measured_peak(words, name, recompute):
    job = build_job(words, name, "tiny", model={"layers": 4}, micro_batch_size=4, bf16=False, recompute=recompute)
    assert estimate_training(job).peak_memory_bytes == pytest.approx(measure_peak_bytes(job), rel=0.2)


@pytest.fixture
def estimate_on_gpus(words, monkeypatch):
    """Returns a factory of estimators for GPUs of 80 GiB."""
    monkeypatch.setattr(memory, "get_memory_bytes", lambda _device: 80 * 2**30)
    monkeypatch.setattr(memory, "should_compile", lambda *_: True)

    def build_estimator(name, size, world_size=1, **changes):
        job = build_job(words, name, size, bf16=True, **changes)
        return MemoryEstimator.from_job(job, torch.device("cuda"), world_size)

    return build_estimator


def test_automatic_micro_batch_fits_card_and_divides_rank_rows(estimate_on_gpus):
    assert estimate_on_gpus("gpt2", "124m").choose_micro_batch_size() == 64
    assert estimate_on_gpus("gpt2", "124m", world_size=16).choose_micro_batch_size() == 32
    large = estimate_on_gpus("gpt2", "1558m")
    assert large.choose_micro_batch_size() == 16 and large.is_within_memory()


def test_advice_names_setting_that_makes_run_fit(estimate_on_gpus):
    assert estimate_on_gpus("gpt3", "6.7b", world_size=8).suggest_settings() == "it fits with --set sharded=true"
    assert estimate_on_gpus("gpt2", "1558m", micro_batch_size=64).suggest_settings().endswith("micro_batch_size=16")
    assert estimate_on_gpus("gpt3", "13b").suggest_settings() == (
        "it fits on 4 GPUs with --set sharded=true --set recompute=true"
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.width=1000000", "parameters need about .* choose a smaller"),
        ("model.width=1000000000000", "model.width=1000000000000 is above the limit"),
        ("model.layers=1000000", "model.layers=1000000 is above the limit"),
        ("model.hidden_size=8", "its name here is 'model.width'"),
        ("model.seq_len=8", "its name here is 'model.length'"),
        ("gradient_checkpointing=true", "its name here is 'recompute'"),
        ("lr=0.1", "its name here is 'learning_rate'"),
    ],
)
def test_impossible_setting_is_refused_before_anything_is_written(words, tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        train("gpt2", words, tmp_path / "run", overrides=[override])
    assert not (tmp_path / "run").exists()


def test_mfu_is_flops_per_second_over_peak(words, tmp_path):
    train("gpt2", words, tmp_path, steps=1, overrides=MICRO_OVERRIDES)
    [line] = read_metrics(tmp_path)
    flops_per_second = line["flops"] * line["tokens_per_second"] / line["tokens"]
    peak_flops = hardware.get_peak_flops(hardware.select_device(), False)
    assert line["mfu"] == pytest.approx(flops_per_second / peak_flops, rel=0.01)


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_flops_are_those_of_the_matrix_products_in_a_step(name, annotated):
    job = build_job(annotated, name, "tiny", batch_size=2, model={"layers": 4, "width": 32, "length": 60}, bf16=False)
    model = job.build_model()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        sum(job.objective.compute_losses(model, job.objective.build_batch(job.reader, 0, range(2))).values()).backward()
    estimate = job.compute_totals(1, job.count_flops_per_token(model))["flops"]
    assert estimate == pytest.approx(counter.get_total_flops(), rel=0.1)


def test_gpu_with_old_driver_is_refused(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match=r"driver cannot run PyTorch's CUDA 13\.2"):
        hardware.select_device()


def test_gpu_with_old_architecture_is_refused(monkeypatch):
    card = {
        "is_available": True,
        "device_count": 1,
        "get_device_name": "V100",
        "get_device_capability": (7, 0),
        "get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"],
    }
    for name, value in card.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    with pytest.raises(UserError, match="V100 is sm_70, and this PyTorch needs sm_75"):
        hardware.select_device()
