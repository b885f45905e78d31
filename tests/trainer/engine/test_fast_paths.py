"""Each fast path of the GPU trainer, run on a CPU against the plain path."""

import importlib
import os
import signal
import sys
from functools import partial

import pytest
import torch
from torch.nn import functional

from corpusmill.corpus.errors import UserError
from corpusmill.trainer.dataset import IGNORED
from corpusmill.trainer.engine import loop, optimizers
from corpusmill.trainer.engine.train_state import TrainState
from corpusmill.trainer.families import list_family_names, load_family
from corpusmill.trainer.nn import losses, masks
from corpusmill.trainer.nn.attention import compute_attention
from corpusmill.trainer.pretraining.job import PretrainingJob
from corpusmill.trainer.runs.checkpoints import find_latest_checkpoint
from corpusmill.trainer.runtime.deferred_initialization import InitializationRecorder
from corpusmill.trainer.training import train
from support import runs
from support.families import build_micro_job, build_micro_settings, build_random_model, list_micro_overrides


@pytest.fixture
def interpreted_kernel(monkeypatch):
    """The Triton loss kernel under Triton's interpreter, with several blocks to a row."""
    pytest.importorskip("triton")
    import triton.language.standard

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    for name in ("max", "sum"):  # they were wrapped for the compiler when triton was imported
        monkeypatch.setattr(triton.language, name, triton.jit(getattr(triton.language.standard, name).fn))
    module = importlib.import_module("corpusmill.trainer.nn.cross_entropy_kernel")
    monkeypatch.setattr(module, "_BLOCK_SIZE", 32)
    yield module.compute_losses_and_gradient
    del sys.modules[module.__name__]


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("kernel", ["triton", "torch"])
def test_padded_loss_and_gradients_equal_cross_entropy(kernel, has_bias, monkeypatch, request):
    if kernel == "triton":
        function = request.getfixturevalue("interpreted_kernel")
        monkeypatch.setattr(losses, "select_loss_kernel", lambda _device: function)
    monkeypatch.setattr(losses, "get_vocabulary_multiple", lambda _device: 48)
    monkeypatch.setattr(losses, "CPU_CHUNK_LOGITS", 9 * 50)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(20, 8), (50, 8), (50,)][: 2 + has_bias]]
    targets = torch.tensor([0, 49, 31, 32, IGNORED] * 4)
    expected = functional.cross_entropy(functional.linear(*inputs), targets, reduction="sum")
    actual = losses.compute_vocabulary_loss(*inputs[:2], targets, *inputs[2:])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, inputs))


LENGTH = 300  # FlexAttention's blocks hold 128 positions
IDS = torch.ones(2, LENGTH, dtype=torch.long).index_put_(
    (torch.tensor([0, 0, 1]), torch.tensor([5, 260, 0])), torch.tensor(0)
)
LENGTHS = [100, LENGTH]
MASKS = {
    "documents": (
        partial(masks.build_document_mask, IDS, 0),
        lambda row, query, key: key <= query and (row == 1 or not (key < 5 <= query or key < 260 <= query)),
    ),
    "band": (
        partial(masks.build_band_mask, LENGTH, LENGTH, 7, torch.device("cpu")),
        lambda _row, query, key: query - 7 < key <= query,
    ),
    "padding": (
        partial(masks.build_padding_mask, torch.arange(LENGTH) < torch.tensor(LENGTHS)[:, None]),
        lambda row, _query, key: key < LENGTHS[row],
    ),
}


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@pytest.mark.parametrize("name", MASKS)
def test_block_mask_and_dense_mask_equal_brute_force_attention(name):
    build_view, is_allowed = MASKS[name]
    positions = range(LENGTH)
    allowed = torch.tensor(
        [[[is_allowed(row, query, key) for key in positions] for query in positions] for row in (0, 1)]
    )
    torch.manual_seed(0)
    queries, keys, values = torch.randn(2, 4, LENGTH, 16), *torch.randn(2, 2, 2, LENGTH, 16)
    scores = (queries @ keys[:, [0, 0, 1, 1]].mT / 4).masked_fill(~allowed[:, None], -torch.inf)
    expected = (scores.softmax(3) @ values[:, [0, 0, 1, 1]]).transpose(1, 2).flatten(2)
    for use_flex in (False, True):
        torch.testing.assert_close(compute_attention(queries, keys, values, build_view(use_flex), 0.0, True), expected)
    # The GPU's kernel skips blocks by this table, which the CPU's does not read.
    used_blocks = functional.max_pool2d(allowed[:, None].float(), 128, ceil_mode=True).int()
    assert (build_view(True).block_mask.to_dense() == used_blocks).all()


@pytest.mark.parametrize("length", [255, 256, 389, 512, 700])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_causal_attention_in_query_blocks_gives_output_and_gradient_of_brute_force(length, dtype, tolerance):
    torch.manual_seed(0)
    inputs, weights = torch.randn(3, 1, 2, length, 4, requires_grad=True), torch.randn(1, length, 8)
    queries, keys, values = inputs
    scores = (queries @ keys.mT / 2).masked_fill(torch.ones(length, length).triu(1) > 0, -torch.inf)
    expected = (scores.softmax(3) @ values).transpose(1, 2).flatten(2)
    actual = compute_attention(*inputs.to(dtype), masks.AttentionMask(causal=True), 0.0, True).float()
    gradients = [torch.autograd.grad(output, inputs, weights)[0] for output in (expected, actual)]
    for reference, result in ((expected, actual), gradients):
        assert (result - reference).norm() < tolerance * reference.norm()


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@pytest.mark.parametrize(("name", "tolerance"), [("qwen3", 1e-4), ("gpt3", 1e-4), ("bert", 1e-4), ("llama", 0.03)])
def test_flex_attention_gives_loss_and_gradients_of_dense_masks(name, tolerance, annotated, monkeypatch):
    """`llama` also runs in bf16, with the bf16 residual stream of a GPU."""
    from torch.nn.attention import flex_attention

    monkeypatch.setattr(flex_attention, "_validate_device", lambda *_: None)  # its unfused backward runs on a CPU
    job = build_micro_job(name, annotated, steps=10)
    batch, model_module, results = job.objective.build_batch(job.reader, 3, range(5)), job.build_model(), []
    for is_fast in (False, True):
        model_module.flex_attention, uses_bf16 = is_fast, is_fast and name == "llama"
        if uses_bf16:
            monkeypatch.setattr("corpusmill.trainer.nn.transformer.cast_residual", torch.Tensor.bfloat16)
        with torch.autocast("cpu", torch.bfloat16, enabled=uses_bf16):
            loss = sum(job.objective.compute_losses(model_module, batch).values())
        gradients = torch.autograd.grad(loss, list(model_module.parameters()))
        results.append([loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])])
    for expected, actual in zip(*results, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()


def test_batched_lamb_equals_update_rule_of_paper(monkeypatch):
    monkeypatch.setattr(optimizers, "_MAX_BATCH_ELEMENTS", 2 * 16 * 64)  # three equal matrices make two batches
    settings = build_micro_settings("gpt2", optimizer="lamb", model={"layers": 3})
    model = build_random_model("gpt2", settings.model, 50)
    optimizer = optimizers.make_optimizer(model, settings)
    expected = {parameter: parameter.detach().double() for parameter in model.parameters()}
    means, squares = dict.fromkeys(expected, 0), dict.fromkeys(expected, 0)
    for step in (1, 2, 3):
        for parameter, weight in expected.items():
            parameter.grad = torch.randn_like(parameter)
            means[parameter] = 0.9 * means[parameter] + 0.1 * parameter.grad
            squares[parameter] = 0.99 * squares[parameter] + 0.01 * parameter.grad**2
            direction = means[parameter] / (1 - 0.9**step) / ((squares[parameter] / (1 - 0.99**step)).sqrt() + 1e-8)
            if weight.ndim > 1:
                direction = direction + 0.1 * weight
                direction *= weight.norm() / direction.norm()
            weight -= 0.05 * direction
        for group in optimizer.param_groups:
            group["lr"] = 0.05
        optimizer.step()
    for parameter, weight in expected.items():
        torch.testing.assert_close(parameter.detach(), weight.float())


@pytest.mark.parametrize("name", list_family_names())
def test_meta_initialization_gives_weights_of_eager_initialization(name, annotated):
    job = build_micro_job(name, annotated, steps=10)
    torch.manual_seed(3)
    expected = job.build_model()
    job.initialize_model(expected)
    torch.manual_seed(3)
    with InitializationRecorder() as recorder:
        with torch.device("meta"):
            actual = job.build_model()
        job.initialize_model(actual)
    assert all(parameter.is_meta for parameter in actual.parameters())
    for module in reversed(list(actual.modules())):
        recorder.materialize(module)
    for get_tensors in (torch.nn.Module.named_parameters, torch.nn.Module.named_buffers):
        torch.testing.assert_close(dict(get_tensors(actual)), dict(get_tensors(expected)), rtol=0, atol=0)


def train_words(corpus, output_directory, *overrides):
    return train("llama", corpus, output_directory, overrides=[*runs.MICRO_OVERRIDES, "steps=8", *overrides])


def read_final_weights(run):
    return (find_latest_checkpoint(run).directory / "model.safetensors").read_bytes()


def test_loader_workers_give_same_run(annotated, tmp_path, monkeypatch):
    overrides = [*list_micro_overrides("bert"), "micro_batch_size=2"]
    train("bert", annotated, tmp_path / "plain", steps=5, overrides=overrides)
    monkeypatch.setattr(PretrainingJob, "build_batches", None)  # so only a worker can prepare one
    train("bert", annotated, tmp_path / "workers", steps=5, overrides=[*overrides, "loader_workers=2"])
    assert runs.read_losses(tmp_path / "workers") == runs.read_losses(tmp_path / "plain")


def test_delayed_reads_record_save_and_resume_same_run(words, tmp_path, monkeypatch):
    train_words(words, tmp_path / "plain")
    monkeypatch.setattr(loop, "get_read_delay", lambda _device: 1)
    accumulate = TrainState.accumulate_gradients

    def hang_up_at_step_5(state, step, batches):
        if step == 5:
            os.kill(os.getpid(), signal.SIGHUP)
        return accumulate(state, step, batches)

    monkeypatch.setattr(TrainState, "accumulate_gradients", hang_up_at_step_5)
    with pytest.raises(KeyboardInterrupt):
        train_words(words, tmp_path / "delayed")
    assert find_latest_checkpoint(tmp_path / "delayed").step == len(runs.read_losses(tmp_path / "delayed")) == 6
    train_words(words, tmp_path / "delayed")
    assert runs.read_losses(tmp_path / "delayed") == runs.read_losses(tmp_path / "plain")
    assert read_final_weights(tmp_path / "delayed") == read_final_weights(tmp_path / "plain")


@pytest.mark.parametrize("read_delay", [0, 1])
def test_run_saves_before_it_reports_unreadable_data(words, tmp_path, monkeypatch, read_delay):
    monkeypatch.setattr(loop, "get_read_delay", lambda _device: read_delay)
    batches = PretrainingJob.build_batches

    def fail_at_step_7(job, step, *arguments):
        if step == 7:
            raise UserError("the shard is gone")
        return batches(job, step, *arguments)

    monkeypatch.setattr(PretrainingJob, "build_batches", fail_at_step_7)
    with pytest.raises(UserError, match="shard is gone"):
        train_words(words, tmp_path)
    assert find_latest_checkpoint(tmp_path).step == 6


def test_automatic_micro_batch_is_halved_after_out_of_memory(words, tmp_path, monkeypatch):
    train_words(words, tmp_path / "plain")
    accumulate = TrainState.accumulate_gradients

    def hold_two_rows(state, step, batches):
        if len(batches[0].batch["inputs"]) > 2:
            raise torch.OutOfMemoryError
        return accumulate(state, step, batches)

    monkeypatch.setattr(TrainState, "accumulate_gradients", hold_two_rows)
    train_words(words, tmp_path / "halved")
    assert runs.read_losses(tmp_path / "halved") == pytest.approx(runs.read_losses(tmp_path / "plain"), abs=1e-4)
    with pytest.raises(UserError, match=r"out of memory with micro_batch_size=3.*recompute=true"):
        train_words(words, tmp_path / "explicit", "micro_batch_size=3")


@pytest.mark.parametrize("name", ["llama", "qwen3", "modern"])
def test_packed_documents_get_states_of_separate_documents(name):
    model = build_random_model(name, build_micro_settings(name).model, 50)
    documents = [torch.tensor([ids]) for ids in ([7, 8, 9], [0, 3, 4, 3, 6], [0], [0, 9])]
    expected = torch.cat([model(ids) for ids in documents], 1)
    torch.testing.assert_close(
        model.forward_within_documents(torch.cat(documents, 1), 0), expected, atol=1e-4, rtol=1e-4
    )


def test_wsd_schedule_warms_up_holds_and_decays_linearly():
    settings = build_micro_settings("llama", steps=10, learning_rate=4, warmup_share=0.2, decay_fraction=0.4)
    assert load_family("llama").get_size_settings("tiny").schedule == "wsd"
    assert [optimizers.compute_learning_rate(settings, step) for step in range(1, 11)] == [2, 4, 4, 4, 4, 4, 3, 2, 1, 0]
