"""Imports a Hugging Face model: its config, tokenizer and weights, converted for corpusmill's own model code.

The activation, the norm's epsilon and the segment count become `model.*` settings, and the hidden states' dropout rate
stands for all rates. GPT-1 has no end-of-text token, so `<unk>` replaces it, and a Chinese GPT-2 with a BERT vocabulary
uses `[SEP]`. Other activations, relative positions, cross-attention, a BERT decoder, an untied output matrix outside
Llama and Qwen3, pruned weights, and vocabularies that need MeCab or Moses are rejected.
"""

import re
from dataclasses import replace
from pathlib import Path

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import VocabularySummary
from corpusmill.corpus.vocabulary.file_formats import (
    BPE_VOCAB_FILE,
    CONFIG_FILE,
    MERGES_FILE,
    get_declared_roles,
    read_json,
    read_tokenizer,
)
from corpusmill.corpus.vocabulary.roles import COMMON_SPECIAL_TOKENS, find_roles
from corpusmill.corpus.vocabulary.serialization import TOKENIZER_FILE, TokenizerBundle, serialize_tokenizer
from corpusmill.trainer.config.settings import ModelConfig
from corpusmill.trainer.config.validation import parse_settings
from corpusmill.trainer.families import Family, load_family
from corpusmill.trainer.models.architectures import ARCHITECTURES, Architecture, JsonObject
from corpusmill.trainer.models.files import ModelFiles, read_tensors
from corpusmill.trainer.models.generation_files import read_chat_template, read_stop_token_ids
from corpusmill.trainer.models.pretrained import PretrainedModel, Weights
from corpusmill.trainer.models.task_heads import has_task_head, read_hf_task
from corpusmill.trainer.runtime.progress import print_message

MODEL_CONFIG_FILE = "config.json"
CONFIG_FILES = (MODEL_CONFIG_FILE, "bert_config.json")

# Defaults for `train --init`. The tiny size's learning rate would destroy the pretrained weights.
_CONTINUED_TRAINING_SETTINGS = {"learning_rate": 5e-5, "batch_size": 8}
_OPTIONAL_MODULES = ("head", "pooler.dense", "pooler.classifier", "task_heads")
_BUFFER_NAME = re.compile(r".*\.(position_ids|token_type_ids|masked_bias|attn\.bias|attention\.bias|inv_freq)")
_DISTINGUISHING_KEYS = {"afn": "openai-gpt", "n_embd": "gpt2", "embedding_size": "albert", "type_vocab_size": "bert"}


def import_model(files: ModelFiles, config_path: Path) -> PretrainedModel:
    """Opens the Hugging Face model in `files`, whose config is at `config_path`."""
    config = read_json(config_path)
    architecture = _detect_architecture(config, files.name)
    try:
        model_fields = architecture.read_config(config)
        family = load_family(model_fields.pop("family"))
        settings = parse_settings(
            {"model": model_fields} | _CONTINUED_TRAINING_SETTINGS, family.get_size_settings("tiny")
        )
        task, head_names = read_hf_task(architecture, config, settings.model.length) or (None, {})
    except (UserError, TypeError, ValueError) as error:
        raise UserError(f"{files.name} cannot be loaded: in its {config_path.name}, {error}") from None
    vocabulary, tokenizer_json, prepends_bos = _read_vocabulary(files, family)
    chat_template, stop_token_ids = None, []
    if architecture.is_llama_style:  # the published models were trained with AdamW; the default here is Muon
        settings = parse_settings({"model": {"prepend_bos": prepends_bos}, "optimizer": "adamw"}, settings)
        chat_template, stop_token_ids = read_chat_template(files), read_stop_token_ids(files, config)
    paths = files.list_weight_files()
    tensors = normalize_hf_weights(read_tensors(paths, use_mmap=True), architecture, settings.model, files.name)
    vocabulary = _pad_vocabulary(vocabulary, len(tensors[f"{architecture.to_hf_name('embedding')}.weight"]), files)
    expected_names = set(family.build_uninitialized(settings.model, vocabulary.size).state_dict())
    if not tensors.keys() >= set(head_names.values()):
        task, head_names = None, {}
    if not task and has_task_head(config):
        print_message(
            f"{files.name} is opened without its task head: corpusmill reads none of that form. `finetune` adds one"
        )

    def read_weights() -> Weights:
        tensors = normalize_hf_weights(read_tensors(paths), architecture, settings.model, files.name)
        head_weights = {native_name: tensors[hf_name].float() for native_name, hf_name in head_names.items()}
        weights = convert_hf_weights(tensors, architecture, settings.model, config, files.name)
        body = {
            name: tensor for name, tensor in weights.items() if name in expected_names or not name.startswith("pooler.")
        }
        return body | head_weights

    languages = sorted(config.get("lang2id") or {}, key=lambda code: config["lang2id"][code])
    return PretrainedModel(
        files.name,
        config_path.parent,
        family,
        settings,
        vocabulary,
        tokenizer_json,
        paths,
        read_weights,
        missing=_list_missing_modules(expected_names, tensors, architecture, config),
        tasks=(task,) if task else (),
        lists={"languages": languages} if len(languages) == model_fields.get("languages") else {},
        chat_template=chat_template,
        extra_stop_token_ids=tuple(index for index in stop_token_ids if index != vocabulary.special_ids["eos"]),
    )


def _pad_vocabulary(vocabulary: VocabularySummary, row_count: int, files: ModelFiles) -> VocabularySummary:
    """Extends `vocabulary` to the embedding's `row_count`, which is often padded to a round number."""
    if vocabulary.size > row_count:
        raise UserError(
            f"{files.name} has weights for {row_count:,} tokens, and a vocabulary of {vocabulary.size:,}; "
            "give it the tokenizer that it was trained with"
        )
    return replace(vocabulary, size=row_count)


def _list_missing_modules(
    expected_names: set[str], tensors: Weights, architecture: Architecture, config: JsonObject
) -> tuple[str, ...]:
    absent_names = expected_names - set(map(architecture.to_native_name, tensors))
    if not config.get("tie_word_embeddings", True) and f"{architecture.output}.weight" not in tensors:
        absent_names.add("head.weight")
    return tuple(module for module in _OPTIONAL_MODULES if any(name.startswith(f"{module}.") for name in absent_names))


def _detect_architecture(config: JsonObject, name: str) -> Architecture:
    """Returns the architecture of `config`. The earliest releases have no model_type, and are told apart by a key."""
    inferred_type = next((model_type for key, model_type in _DISTINGUISHING_KEYS.items() if key in config), None)
    model_type = str(config.get("model_type", inferred_type))
    if model_type not in ARCHITECTURES:
        raise UserError(
            f"{name} has the model_type '{model_type}', which corpusmill does not have; "
            f"it loads {', '.join(sorted(ARCHITECTURES))}"
        )
    for key in ("auto_map", "quantization_config", "pruned_heads"):
        if config.get(key):
            raise UserError(f"{name} is not a plain {model_type} model: its config has {key}. Give one without")
    return ARCHITECTURES[model_type]


def _read_vocabulary(files: ModelFiles, family: Family) -> tuple[VocabularySummary, bytes, bool]:
    """Returns the vocabulary and tokenizer.json of `tokenizer: {pretrained: NAME}`, and whether bos is prepended."""
    path, config_path = files.get_required(TOKENIZER_FILE, "vocab.txt", BPE_VOCAB_FILE), files.find_first(CONFIG_FILE)
    if path.name == BPE_VOCAB_FILE:
        files.get_required(MERGES_FILE)
    config = read_json(config_path) if config_path else {}
    tokenizer, declared = read_tokenizer(path, config), get_declared_roles(config)
    eos_candidates = [token for role in ("eos", "sep") for token in (declared.get(role), *COMMON_SPECIAL_TOKENS[role])]
    if all(token is None or tokenizer.token_to_id(token) is None for token in eos_candidates):
        declared["eos"] = "<unk>"  # GPT-1's only special token
    roles = find_roles(tokenizer, declared, {}, files.name)
    if "cls" in family.objective.roles and "bos" in roles:
        roles = {"cls": roles["bos"], "sep": roles["eos"]} | roles  # as in RoBERTa
    prepends_bos = "bos" in roles and (
        tokenizer.encode("").ids[:1] == [tokenizer.token_to_id(roles["bos"])]
        if path.name == TOKENIZER_FILE  # whose post-processor overrides add_bos_token in transformers too
        else bool(config.get("add_bos_token"))
    )
    tokenizer.post_processor = None  # the input format adds the special tokens
    vocabulary, contents = serialize_tokenizer(TokenizerBundle(tokenizer, roles))
    return vocabulary, contents[TOKENIZER_FILE], prepends_bos


def convert_hf_weights(
    tensors: Weights, architecture: Architecture, model_config: ModelConfig, config: JsonObject, model_name: str
) -> Weights:
    """Converts `tensors` to native names and layouts, emptying it. Raises UserError if they contradict `config`."""
    try:
        return architecture.to_native_weights(tensors, model_config, config)
    except (KeyError, RuntimeError) as error:
        raise UserError(f"the weights of {model_name} do not fit its config ({error}); copy it again") from None


def normalize_hf_weights(
    saved_tensors: Weights, architecture: Architecture, model_config: ModelConfig, model_name: str
) -> Weights:
    """Returns `saved_tensors` under the names of current `transformers`. Raises UserError for an unknown weight."""
    tensors = {_normalize_legacy_name(name): tensor for name, tensor in saved_tensors.items()}
    base_prefix = f"{architecture.body}."
    if not any(name.startswith(base_prefix) for name in tensors):
        tensors = {
            name if name.startswith("lm_head.") else base_prefix + name: tensor for name, tensor in tensors.items()
        }
    for name in tensors:
        if name.startswith(base_prefix) and not architecture.to_native_name(name) and not _BUFFER_NAME.fullmatch(name):
            raise UserError(f"{model_name} is not a plain {architecture.model_type} model: it has the weight {name}")
    return _resolve_tied_weights(tensors, architecture, getattr(model_config, "tied_head", True), model_name)


def _resolve_tied_weights(tensors: Weights, architecture: Architecture, is_tied: bool, model_name: str) -> Weights:
    """Fills in the embedding and output bias from their tied copies, since a file may hold either or both."""
    embedding_name, output_name = f"{architecture.to_hf_name('embedding')}.weight", architecture.output
    output_weight = tensors.get(f"{output_name}.weight") if is_tied else None
    if output_weight is not None and not tensors.setdefault(embedding_name, output_weight).equal(output_weight):
        raise UserError(
            f"{model_name} has its own {output_name}.weight, and corpusmill reads an untied head only from a "
            "llama or qwen3 model whose config has tie_word_embeddings=false"
        )
    if embedding_name not in tensors:
        raise UserError(
            f"{model_name} is not a complete {architecture.model_type} model: it has no weight {embedding_name}"
        )
    if f"{output_name}.bias" in tensors and (bias := architecture.to_hf_name("head.bias")):
        # Where the two differ, as in ALBERT's release, `transformers` uses this one.
        tensors[bias] = tensors[f"{output_name}.bias"]
    return tensors


def _normalize_legacy_name(name: str) -> str:
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
