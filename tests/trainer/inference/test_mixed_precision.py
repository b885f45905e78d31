"""The code that CUDA selects by default (bf16, sampling on the device, no cuDNN attention), run on the CPU."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional

from corpusmill.cli.main import main
from corpusmill.corpus.errors import UserError
from corpusmill.trainer.families import list_family_names, load_family
from corpusmill.trainer.finetuning.training import finetune
from corpusmill.trainer.generation import compute_cuda_batch_size, generate, generate_many, stream
from corpusmill.trainer.inference import mixed_precision, sampling, scoring
from corpusmill.trainer.inference.decoding import Continuation
from corpusmill.trainer.inference.embedding import embed
from corpusmill.trainer.inference.filling import fill_mask
from corpusmill.trainer.inference.sampling import NoiseStream, SamplingSettings
from corpusmill.trainer.models.pretrained import create_input_format
from support.pretrained import create_random_pretrained
from support.rules import write_task

pytestmark = pytest.mark.usefixtures("few_measured_rows")

TEXTS = ["The", "It runs on Python and on Unix", "a b c"]


def assert_differs_only_by_rounding(actual, expected):
    relative_error = np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected)
    assert 0 < relative_error < 0.05


@pytest.mark.parametrize("family", list_family_names())
def test_bf16_inference_matches_float32_within_rounding(family, annotated, tmp_path):
    model = create_random_pretrained(family, annotated, tmp_path)
    abilities = [
        name
        for name in load_family(family).objective.input_format.capabilities
        if not create_input_format(model).explain_unsupported_action(name)
    ]
    options = {"spout": np.zeros(128)} if family == "gptsan" else {}  # its random spout layers amplify any error
    vectors = embed(model, TEXTS, precision="bf16", **options)
    assert vectors.dtype == np.float32
    assert_differs_only_by_rounding(vectors, embed(model, TEXTS, **options))
    if "score" in abilities:
        pairs = [(list(range(70, 88)), [token, 91, 92]) for token in range(93, 99)] + [([75], [80, 81])]
        actual, expected = (
            [
                score.log_probability
                for score in scoring.score_continuations(model, pairs, precision=precision, **options)
            ]
            for precision in ("bf16", None)
        )
        assert_differs_only_by_rounding(actual, expected)
        assert any(generate_many(model, TEXTS, max_tokens=4, precision="bf16"))
    if "fill-mask" in abilities:
        actual, expected = (fill_mask(model, "It [MASK] on", precision=name).scores for name in ("bf16", None))
        assert actual == pytest.approx(expected, rel=0.2)


def test_bf16_vocabulary_product_keeps_small_differences_between_large_logits():
    states, weight = torch.tensor([[[-100.0, 1.0]]]), torch.tensor([[1.0, 0.0], [1.0, 0.0625], [1.0, 0.125]])
    with torch.autocast("cpu", torch.bfloat16):
        logits = mixed_precision.Bf16VocabularyProduct()(states, weight, torch.tensor([0.0, 0.0, 1.0]))
    assert logits.tolist() == [[[-100.0, -99.9375, -98.875]]]


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="fake CUDA tensors need a CUDA build of PyTorch")
@pytest.mark.parametrize("options", [{"temperature": 0}, {}, {"top_k": 5}, {"top_p": 0.9}, {"top_k": 5, "top_p": 0.9}])
def test_cuda_logits_and_sampling_never_read_tensor_values(options, monkeypatch):
    """Reading a value of a fake tensor raises an error, where a real one would synchronise the host."""
    monkeypatch.setattr(NoiseStream, "fill_exponential", lambda _, buffer: buffer.exponential_())
    with FakeTensorMode():
        states, weight = torch.empty(3, 8, device="cuda"), torch.empty(70, 8, device="cuda")
        logits = mixed_precision.Bf16VocabularyProduct()(states, weight)
        tokens = SamplingSettings(**options).select_tokens(logits, [NoiseStream([0])] * 3)
    assert (logits.shape, logits.dtype) == ((3, 70), torch.float32)
    assert (tokens.shape, tokens.device.type) == ((3,), "cuda")


def test_device_sampling_is_independent_of_batch(annotated, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_NATIVE_RNG_DEVICE_TYPES", ("cpu",))
    model, options = (
        create_random_pretrained("gpt2", annotated, tmp_path),
        {"max_tokens": 30, "top_p": 0.95, "stop": "x"},
    )
    texts = generate_many(model, TEXTS, samples=2, **options)
    assert texts[::2] == [generate(model, prompt, **options) for prompt in TEXTS]
    assert len(set(texts)) > len(TEXTS)
    assert generate(model, "a", temperature=1e-300, top_p=0.5) == generate(model, "a", temperature=0)


def test_stream_does_not_leak_autocast_to_caller(annotated, tmp_path):
    for _ in stream(create_random_pretrained("gpt2", annotated, tmp_path), "The", max_tokens=3, precision="bf16"):
        assert not torch.is_autocast_enabled("cpu") and torch.is_grad_enabled()


@pytest.mark.parametrize(
    ("device", "has_bf16", "requested", "expected"),
    [
        ("cuda", True, None, "bf16"),
        ("cuda", True, "float32", "float32"),
        ("cuda", False, None, "float32"),
        ("cpu", True, None, "float32"),
    ],
)
def test_default_precision_is_bf16_only_on_capable_cuda_device(device, has_bf16, requested, expected, monkeypatch):
    monkeypatch.setattr(mixed_precision, "has_bf16", lambda _: has_bf16)
    assert mixed_precision.resolve_precision(requested, torch.device(device)) == expected
    with pytest.raises(UserError, match="unknown --precision 'fp8'"):
        mixed_precision.resolve_precision("fp8", torch.device(device))


def test_cuda_batch_size_follows_device_memory(annotated, tmp_path):
    row = Continuation(
        create_input_format(create_random_pretrained("gpt2", annotated, tmp_path)), SamplingSettings(), [70]
    )
    sizes = [compute_cuda_batch_size(row, memory_bytes) for memory_bytes in (1, 2**23, 2**24, 2**36)]
    assert sizes[0] == 1 < sizes[1] and sizes[2] - 2 * sizes[1] in (0, 1) and sizes[3] == 256


def test_finetuning_disables_cudnn_attention_and_commands_accept_precision(annotated, tmp_path, monkeypatch, capsys):
    cudnn_states = []

    def record_attention(attend, *arguments, **keywords):
        cudnn_states.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **keywords)

    attention = partial(record_attention, functional.scaled_dot_product_attention)
    monkeypatch.setattr(functional, "scaled_dot_product_attention", attention)
    model, file = create_random_pretrained("gpt2", annotated, tmp_path), write_task(tmp_path, "regression", 8)[0]
    run = finetune(model, file, tmp_path / "run", steps=1, overrides=["bf16=false", "recompute=true"]).run
    assert set(cudnn_states) == {False} and torch.backends.cuda.cudnn_sdp_enabled()

    (tmp_path / "text.txt").write_text(TEXTS[1])
    for arguments, key in [
        (["predict", run, file], "prediction"),
        (["embed", run, "--context", TEXTS[1]], "output_vector"),
        (["eval", run, tmp_path / "text.txt", "--json"], "loss"),
    ]:
        outputs = []
        for options in (["--precision", "bf16"], []):
            capsys.readouterr()
            assert main([*map(str, arguments), *options]) == 0
            outputs.append([json.loads(line)[key] for line in capsys.readouterr().out.splitlines()])
        assert_differs_only_by_rounding(*outputs)
    assert main(["generate", str(run), "The", "--max-tokens", "2", "--precision", "bf16"]) == 0
