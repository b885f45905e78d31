"""Import and export of `llama` and `qwen3` checkpoints, compared with `transformers`."""

import json
import re
import shutil

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch.nn import functional

from corpusmill.cli.main import main
from corpusmill.corpus.errors import UserError
from corpusmill.trainer.generation import generate
from corpusmill.trainer.models import open_model
from corpusmill.trainer.models.exporting import export
from corpusmill.trainer.training import train
from support.annotated import BuiltCorpus
from support.builds import sample_prose, write_jsonl
from support.llamas import (
    BOS_ID,
    EOS_ID,
    ROPE_PARAMETERS,
    generate_reference,
    load_reference,
    save_random_model,
    update_json,
)

FAMILIES = ("llama", "qwen3")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
INPUT_IDS = torch.randint(256, (2, 96), generator=torch.Generator().manual_seed(0))
VARIANTS = {name: {"rope_parameters": parameters} for name, parameters in ROPE_PARAMETERS.items()} | {
    "tied": {"tie_word_embeddings": True, "rms_norm_eps": 0.01},
    "multi-head": {"num_key_value_heads": 4, "head_dim": 8},
    "multi-query": {"num_key_value_heads": 1},
    "bf16-shards": {"dtype": torch.bfloat16, "shard_size": "10KB"},
}


def assert_logits_match(directory, reference):
    network = open_model(directory).network("cpu")
    with torch.no_grad():
        torch.testing.assert_close(
            network.compute_logits(network(INPUT_IDS)), reference(INPUT_IDS).logits, atol=1e-4, rtol=0
        )


def collect_reference_gradients(reference):
    """Returns the gradients of `reference` under our names, without the product's own name table."""

    def concatenate(*modules):
        return torch.cat([module.weight.grad for module in modules])

    gradients = {"embedding": reference.model.embed_tokens.weight.grad, "final_norm": reference.model.norm.weight.grad}
    if not reference.config.tie_word_embeddings:
        gradients["head"] = reference.lm_head.weight.grad
    for index, layer in enumerate(reference.model.layers):
        attention, mlp = layer.self_attn, layer.mlp
        modules = {
            f"attention.{index}.norm": [layer.input_layernorm],
            f"attention.{index}.inner.query_key_value": [attention.q_proj, attention.k_proj, attention.v_proj],
            f"attention.{index}.inner.output": [attention.o_proj],
            f"feed_forward.{index}.norm": [layer.post_attention_layernorm],
            f"feed_forward.{index}.inner.input": [mlp.gate_proj, mlp.up_proj],
            f"feed_forward.{index}.inner.output": [mlp.down_proj],
        }
        if hasattr(attention, "q_norm"):
            modules[f"attention.{index}.inner.query_norm"] = [attention.q_norm]
            modules[f"attention.{index}.inner.key_norm"] = [attention.k_norm]
        gradients |= {f"stack.{name}": concatenate(*parts) for name, parts in modules.items()}
    return {f"{name}.weight": gradient for name, gradient in gradients.items()}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_match_transformers(family, variant, tmp_path):
    reference = save_random_model(tmp_path / "in", family, **VARIANTS[variant])
    model = open_model(tmp_path / "in")
    assert (model.family.name, model.missing) == (family, ())
    assert (len(model.weight_files) > 1) == (variant == "bf16-shards")
    assert_logits_match(tmp_path / "in", reference)

    network, inputs, targets = model.network("cpu").train(), INPUT_IDS[:, :-1], INPUT_IDS[:, 1:]
    (
        network.compute_vocabulary_loss(network.forward_within_documents(inputs, EOS_ID), targets) / targets.numel()
    ).backward()
    functional.cross_entropy(reference(inputs).logits.flatten(0, 1), targets.flatten()).backward()
    actual = {name: parameter.grad for name, parameter in network.named_parameters()}
    torch.testing.assert_close(actual, collect_reference_gradients(reference), atol=1e-5, rtol=0)

    export(model, tmp_path / "out", dtype="f32")
    assert_logits_match(tmp_path / "out", reference)
    assert_logits_match(tmp_path / "in", load_reference(tmp_path / "out"))


@pytest.mark.parametrize("type_key", ["rope_type", "type"])
@pytest.mark.parametrize("rope_type", ROPE_PARAMETERS)
def test_transformers_4_rope_keys_are_read(rope_type, type_key, tmp_path):
    reference = save_random_model(tmp_path, "llama", rope_parameters=ROPE_PARAMETERS[rope_type])
    scaling = {key: value for key, value in ROPE_PARAMETERS[rope_type].items() if not key.startswith("rope_")}
    scaling = scaling | {type_key: rope_type} if scaling else None
    update_json(tmp_path / "config.json", rope_parameters=..., rope_theta=500, rope_scaling=scaling)
    assert_logits_match(tmp_path, reference)


def test_first_llama_release_layout_is_read(tmp_path):
    reference = save_random_model(tmp_path, "llama", num_key_value_heads=4, head_dim=8)
    absent_keys = dict.fromkeys(["rope_parameters", "num_key_value_heads", "head_dim", "tie_word_embeddings"], ...)
    update_json(tmp_path / "config.json", **absent_keys)
    (tmp_path / "model.safetensors").unlink()
    buffers = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4)}
    torch.save(reference.state_dict() | buffers, tmp_path / "pytorch_model.bin")
    assert_logits_match(tmp_path, reference)


def test_tied_checkpoint_may_hold_equal_but_not_different_output_matrix(tmp_path):
    reference = save_random_model(tmp_path, "qwen3", tie_word_embeddings=True)
    path = tmp_path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in reference.state_dict().items()}
    save_file(tensors, path)
    assert_logits_match(tmp_path, reference)
    save_file(tensors | {"lm_head.weight": tensors["lm_head.weight"] + 1}, path)
    with pytest.raises(UserError, match="tie_word_embeddings=false"):
        open_model(tmp_path)


def test_checkpoint_without_output_matrix_has_missing_head(tmp_path):
    reference = save_random_model(tmp_path, "llama")
    reference.model.save_pretrained(tmp_path)
    model = open_model(tmp_path)
    network = model.network("cpu")
    assert model.missing == ("head",)
    assert network.head.weight.std().item() == pytest.approx(model.shape.initial_std, rel=0.1)
    torch.testing.assert_close(network(INPUT_IDS), reference.model(INPUT_IDS)[0], atol=1e-4, rtol=0)
    assert export(model, tmp_path / "out").transformers_class == "LlamaModel"


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {"attention_bias": True}, "attention_bias is True"),
        ("llama", {"mlp_bias": True}, "mlp_bias is True"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type is 'dynamic'"),
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, "rope_type is 'longrope'"),
        ("llama", {"rope_parameters": {"rope_type": "llama3", "factor": 8}}, "high_freq_factor is missing"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama", {"model_type": "qwen2"}, "model_type 'qwen2'"),
        ("qwen3", {"model_type": "llama"}, r"has the weight .*_norm\.weight"),
        ("qwen3", {"rope_scaling": ROPE_PARAMETERS["yarn"] | {"beta_fast": 16}}, "beta_fast is 16"),
        ("qwen3", {"rope_scaling": ROPE_PARAMETERS["yarn"] | {"attention_factor": 2}}, "attention_factor is 2"),
        ("qwen3", {"use_sliding_window": True}, "use_sliding_window is True"),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "'sliding_attention'"),
        ("qwen3", {"num_key_value_heads": 1}, r"query_key_value\.weight is \[128, 32\] there"),
    ],
)
def test_unsupported_config_is_rejected_by_name(family, changes, message, tmp_path):
    save_random_model(tmp_path, family)
    update_json(tmp_path / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        open_model(tmp_path).network("cpu")


@pytest.mark.parametrize("prepend_bos", [False, True])
def test_bos_and_stop_tokens_match_transformers_through_export(prepend_bos, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    reference = save_random_model(source, "llama", prepend_bos=prepend_bos)
    with torch.no_grad():
        reference.lm_head.weight[94:] = 0  # so that the text is printable ASCII
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    ids, _ = generate_reference(reference, tokenizer, "Once", 12)
    reference.generation_config.eos_token_id = [EOS_ID, ids[-1]]
    reference.save_pretrained(source)
    expected = tokenizer.decode(ids[: ids.index(ids[-1])])
    assert expected
    export(source, output, dtype="f32")
    for directory in (source, output):
        assert generate(directory, "Once", max_tokens=24, temperature=0) == expected
    exported_tokenizer, exported = transformers.AutoTokenizer.from_pretrained(output), load_reference(output)
    assert (exported_tokenizer("Once").input_ids[0] == BOS_ID) == prepend_bos
    assert generate_reference(exported, exported_tokenizer, "Once", 24)[0] == ids[: ids.index(ids[-1]) + 1]


@pytest.mark.parametrize("family", FAMILIES)
def test_default_export_is_bf16_and_shards_have_index(family, tmp_path):
    reference, output = save_random_model(tmp_path / "in", family), tmp_path / "out"
    assert main(["export", str(tmp_path / "in"), "--out", str(output), "--max-shard-size", "20kB"]) == 0
    index = json.loads((output / "model.safetensors.index.json").read_text())
    shards = {path.name: load_file(path) for path in output.glob("*.safetensors")}
    assert index["weight_map"] == {name: file_name for file_name, tensors in shards.items() for name in tensors}
    shard_sizes = [sum(tensor.nbytes for tensor in tensors.values()) for tensors in shards.values()]
    assert max(shard_sizes) <= 20_000 < sum(shard_sizes) == index["metadata"]["total_size"]
    exported = transformers.AutoModelForCausalLM.from_pretrained(output)
    torch.testing.assert_close(exported.state_dict(), reference.bfloat16().state_dict(), atol=0, rtol=0)
    assert_logits_match(output, load_reference(output))


def test_smollm2_generates_as_transformers(capsys):
    reference, tokenizer = load_reference(SMOLLM2), transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    for prompt in ["The capital of France is", "def add(a, b):\n    # 12 + 345 = "]:
        _, expected = generate_reference(reference, tokenizer, prompt, 16)
        assert main(["generate", SMOLLM2, prompt, "--temperature", "0", "--max-tokens", "16"]) == 0
        assert capsys.readouterr().out.removeprefix(prompt).rstrip("\n") == expected.rstrip("\n")


@pytest.fixture(scope="module")
def shallow_smollm2(tmp_path_factory):
    """SmolLM2's own tokenizer files and configuration, with the weights of 2 of its 30 layers."""
    directory = tmp_path_factory.mktemp("smollm2")
    for name in ("config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config"):
        shutil.copyfile(hf_hub_download(SMOLLM2, f"{name}.json"), directory / f"{name}.json")
    update_json(directory / "config.json", num_hidden_layers=2)
    weights = load_file(hf_hub_download(SMOLLM2, "model.safetensors"))
    weights = {name: tensor for name, tensor in weights.items() if not re.search(r"layers\.([2-9]|\d\d)\.", name)}
    save_file(weights, directory / "model.safetensors")
    return directory


def test_smollm2_keeps_chat_template_through_two_exports(shallow_smollm2, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    export(shallow_smollm2, tmp_path / "first")
    exported = transformers.AutoTokenizer.from_pretrained(export(tmp_path / "first", tmp_path / "second").directory)
    messages = [{"role": "user", "content": "Hello"}]
    assert exported.apply_chat_template(messages) == tokenizer.apply_chat_template(messages)


def test_smollm2_continues_training(shallow_smollm2, tmp_path):
    sentence = "The zorblax of Quimby is painted ultramarine."
    documents = write_jsonl(tmp_path / "text.jsonl", [f"{sentence} {text[:20]}" for text in sample_prose(12)])
    sources = {"text": {"paths": str(documents)}}
    corpus = BuiltCorpus(tmp_path / "corpus", sources=sources, tokenizer={"pretrained": SMOLLM2}).out
    overrides = ["model.length=32", "batch_size=2", "validation_tokens=32", "validations=1", "bf16=false"]
    train("llama", corpus, tmp_path / "run", init=shallow_smollm2, steps=2, overrides=overrides)
    ids = torch.tensor([open_model(shallow_smollm2).tokenizer.encode(sentence).ids])

    @torch.no_grad()
    def compute_loss(name):
        network = open_model(name).network("cpu")
        return functional.cross_entropy(network.compute_logits(network(ids))[0, :-1], ids[0, 1:]).item()

    assert compute_loss(tmp_path / "run") < compute_loss(shallow_smollm2)
