"""`export`: writes a model as a directory that corpusmill and `transformers` open, or as a GGUF file.

The same model gives the same bytes. Tensors are converted one at a time, so memory peaks at little more than the size
of the weights. `transformers` counts RoBERTa's positions from the padding token's id, so a large id adds that many
unused position rows.
"""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from corpusmill import __version__
from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.corpus.storage.atomic_output import check_output_file, stage_directory, stage_file
from corpusmill.corpus.storage.files import is_remote
from corpusmill.trainer.config.validation import PositiveInt, parse_number
from corpusmill.trainer.families.llama import LlamaConfig
from corpusmill.trainer.models import open_model
from corpusmill.trainer.models.architectures import Architecture, JsonObject, get_architecture
from corpusmill.trainer.models.card import list_usage_warnings, render_model_card
from corpusmill.trainer.models.hf_import import MODEL_CONFIG_FILE
from corpusmill.trainer.models.loader import EXPORT_FILE, EXPORT_VERSION, NATIVE_WEIGHTS_FILE, VERSION_KEY, ExportRecord
from corpusmill.trainer.models.pretrained import (
    LISTS_FILE,
    TASK_HEAD_PREFIX,
    PretrainedModel,
    Weights,
    create_input_format,
)
from corpusmill.trainer.models.safetensors_files import DTYPES, MAX_SHARD_BYTES, save_shards, save_weights
from corpusmill.trainer.models.task_heads import HfTaskHead, convert_head_to_hf
from corpusmill.trainer.models.tokenizer_files import build_tokenizer_files, get_padding_id
from corpusmill.trainer.nn.layers import ACTIVATIONS

_DTYPES_BY_FORMAT = {"safetensors": tuple(DTYPES), "gguf": (*DTYPES, "q8_0")}


@dataclass(frozen=True)
class DirectoryExport:
    """The result of an export to a directory."""

    directory: Path
    family: str
    parameter_count: int
    transformers_class: str | None
    warnings: list[str]

    def __str__(self) -> str:
        summary = f"{self.directory}: a {self.family} model of {self.parameter_count:,} parameters"
        hf_clause = f" and, as {self.transformers_class}, in transformers" if self.transformers_class else ""
        return f"{summary}; it opens in corpusmill{hf_clause}"


@dataclass(frozen=True)
class GgufExport:
    """The result of an export to a GGUF file."""

    path: Path
    family: str
    parameter_count: int
    dtype: str
    warnings: list[str]

    def __str__(self) -> str:
        return (
            f"{self.path}: a {self.family} model of {self.parameter_count:,} parameters in {self.dtype}, for llama.cpp"
        )


@dataclass(frozen=True)
class _ExportContents:
    config: JsonObject  # empty if `transformers` cannot load it
    weights: Weights
    native_weights: Weights = field(default_factory=dict)  # those that `transformers` has no module for
    task: str | None = None  # the task whose head `transformers` gets
    warnings: list[str] = field(default_factory=list)

    @property
    def hf_class(self) -> str | None:
        """The class that loads the export in `transformers`, if there is one."""
        return self.config["architectures"][0] if self.config else None


def export(
    model: str | Path | PretrainedModel,
    out: str | Path,
    *,
    task: str | None = None,
    format: str | None = None,
    dtype: str | None = None,
    max_shard_bytes: int | None = None,
    language: str | None = None,
) -> DirectoryExport | GgufExport:
    """Writes a model for `transformers` or llama.cpp. The output appears complete or not at all.

    Args:
        model: A run, an export, a Hugging Face directory or name, or an opened model.
        out: A new or empty directory, or a new GGUF file. No existing file is replaced.
        task: Of several fine-tuned heads, the one that `transformers` gets. The default is the first.
        format: "safetensors", or "gguf", which is the default if `out` ends in .gguf.
        dtype: "f32", "bf16", "f16" or, for GGUF, "q8_0". The default is "bf16" for llama and qwen3, and otherwise
            "f32".
        max_shard_bytes: The maximum size of a safetensors file. The default is 5 GB.
        language: The language of an XLM in `transformers` when it is passed no `langs`.

    Returns:
        The output's path, the model's family and parameter count, and any warnings in `warnings`.
    """
    if is_remote(str(out)):
        raise UserError(f"an export cannot be written to the URL {out}; give --out a local or mounted path")
    output_path = Path(os.path.abspath(Path(out).expanduser()))
    format = format or ("gguf" if output_path.suffix.lower() == ".gguf" else "safetensors")
    if format not in _DTYPES_BY_FORMAT:
        raise UserError(f"--format is {format!r}; {suggest_choice(format, _DTYPES_BY_FORMAT)}")
    if dtype is not None and dtype not in _DTYPES_BY_FORMAT[format]:
        raise UserError(f"--dtype is {dtype!r}, and --format {format} takes {', '.join(_DTYPES_BY_FORMAT[format])}")
    if format == "gguf" and (task, max_shard_bytes, language) != (None, None, None):
        raise UserError("--task, --max-shard-size and --language do not apply to --format gguf")
    max_shard_bytes = (
        MAX_SHARD_BYTES if max_shard_bytes is None else parse_number(PositiveInt, max_shard_bytes, "max_shard_bytes")
    )
    model = open_model(model)
    dtype = dtype or ("bf16" if isinstance(model.shape, LlamaConfig) else "f32")
    if format == "gguf":
        return _export_gguf(model, output_path, dtype)
    return _export_directory(model, output_path, DTYPES[dtype], max_shard_bytes, task, language)


def _build_meta_network(model: PretrainedModel) -> Any:
    """Builds the network without weights: an export needs only their names and shapes."""
    return model.family.build_on_meta_device(model.shape, model.vocabulary.size)


def _export_gguf(model: PretrainedModel, path: Path, dtype: str) -> GgufExport:
    model.check_family(
        "export --format gguf", lambda family: isinstance(family.get_size_settings("tiny").model, LlamaConfig)
    )
    model.check_lm_head("export --format gguf")
    check_output_file(path, model.weight_files)
    if path.is_file() and path.stat().st_size:
        raise UserError(f"{path} already exists, and is left as it is; delete it, or give --out a new file name")
    try:
        from corpusmill.trainer.models.gguf_file import write_gguf
    except ModuleNotFoundError as error:
        raise UserError(f"--format gguf needs the package {error.name}; install corpusmill[train]") from None
    network = _build_meta_network(model)
    with stage_file(path) as staged_path:
        warnings = write_gguf(model, network, staged_path, dtype)
    if model.tasks:
        warnings.append("the GGUF file holds the language model without its fine-tuned heads")
    return GgufExport(path, model.family.name, network.count_parameters(), dtype, warnings)


def _export_directory(
    model: PretrainedModel,
    directory: Path,
    dtype: torch.dtype,
    max_shard_bytes: int,
    task: str | None,
    language: str | None,
) -> DirectoryExport:
    input_format, network = create_input_format(model, language=language), _build_meta_network(model)
    task_index, parameter_count = 0 if task is None else model.get_task_index(task), network.count_parameters()
    with stage_directory(directory, last_name=MODEL_CONFIG_FILE) as staging_directory:
        contents = _convert_model(model, network, task_index, language)
        config = contents.config and contents.config | {"dtype": str(dtype).removeprefix("torch.")}
        usage_warnings = list_usage_warnings(model, config)
        # XLNet's `generate` fails on token_type_ids, which only its task heads need.
        has_segments = config.get("type_vocab_size", 0) > 1 or (
            config.get("model_type") == "xlnet" and bool(model.tasks)
        )
        text_files = build_tokenizer_files(input_format, has_segments) | {
            EXPORT_FILE: _to_json(_build_description(model, contents)),
            MODEL_CONFIG_FILE: _to_json((config or {"model_type": "corpusmill"}) | {VERSION_KEY: __version__}),
            "README.md": render_model_card(
                input_format, directory.name, parameter_count, contents.hf_class, usage_warnings
            ),
        }
        if model.lists:
            text_files[LISTS_FILE] = json.dumps(model.lists)
        for name, text in text_files.items():
            (staging_directory / name).write_text(text, encoding="utf-8")
        if contents.native_weights:
            save_weights(contents.native_weights, staging_directory / NATIVE_WEIGHTS_FILE, dtype)
        save_shards(contents.weights, staging_directory, dtype, max_shard_bytes)
    warnings = contents.warnings + usage_warnings
    if "head" in model.missing and not model.tasks:
        warnings.append(f"{model.name} has no head that predicts tokens, so neither has the export")
    return DirectoryExport(directory, model.family.name, parameter_count, contents.hf_class, warnings)


def _convert_model(model: PretrainedModel, network: Any, task_index: int, language: str | None) -> _ExportContents:
    # The heads are read first, so that the other weights of that read are freed before the second read.
    heads = (
        {TASK_HEAD_PREFIX + name: tensor for name, tensor in model.read_head_weights().items()} if model.tasks else {}
    )
    base_weights, architecture = model.read_checked_weights(network), get_architecture(model.family)
    if not architecture:
        return _ExportContents({}, base_weights | heads, warnings=[f"transformers has no {model.family.name} model"])
    model_fields = _resolve_model_fields(model, network)
    if feature := architecture.find_unsupported_feature(model_fields):
        return _ExportContents(
            {}, base_weights | heads, warnings=[f"transformers has no {model.family.name} with {feature}"]
        )

    config, task, warnings = _build_hf_config(model, architecture, model_fields, language), None, []
    pretraining_heads: Weights = {}
    head = _convert_task_head(model, architecture, heads, task_index) if model.tasks else None
    if head:  # a task class in `transformers` has no pretraining heads
        pretraining_heads = {
            name: base_weights.pop(name) for name in list(base_weights) if name.startswith(("head.", "pooler."))
        }
        config |= head.config | {"architectures": [head.class_name]}
        task = model.tasks[task_index]["name"]
        if len(model.tasks) > 1:
            warnings.append(f"transformers takes one head, and gets that of '{task}'; --task chooses another")
    elif model.tasks:
        warnings.append(f"transformers has no head like that of '{model.tasks[task_index]['name']}', so gets none")
    hf_weights, unmapped_weights = architecture.to_hf_weights(base_weights, model.shape, config)
    return _ExportContents(
        config,
        hf_weights | (head.weights if head else {}),
        unmapped_weights | pretraining_heads | heads,
        task,
        warnings,
    )


def _resolve_model_fields(model: PretrainedModel, network: Any) -> JsonObject:
    """Returns the `model.*` settings, with the family's defaults in place of those that are unset."""
    block_config = network.block_config
    activation = next(name for name, function in ACTIVATIONS.items() if function is block_config.activation)
    family_defaults = {
        "activation": activation,
        "norm_epsilon": block_config.norm_epsilon,
        "segments": block_config.segments,
    }
    if isinstance(model.shape, LlamaConfig):
        family_defaults |= {
            "activation": "silu",
            "feed_forward": network.stack.feed_forward[0].inner.output.in_features,
            "key_value_heads": model.shape.key_value_head_count,
            "head_width": model.shape.effective_head_width,
        }
    return model.shape.model_dump() | family_defaults | {"has_task_embedding": "task" in network.labels}


def _build_hf_config(
    model: PretrainedModel, architecture: Architecture, model_fields: JsonObject, language: str | None
) -> JsonObject:
    ids, is_causal = model.vocabulary.special_ids, create_input_format(model).is_causal
    class_suffix = "Model" if "head" in model.missing else architecture.lm_class_suffix
    config = {"architectures": [architecture.class_prefix + class_suffix], "vocab_size": model.vocabulary.size}
    config |= {"tie_word_embeddings": True} | architecture.write_config(model_fields, get_padding_id(model))
    config["bos_token_id"] = model.document_start_id if is_causal else ids.get("cls", ids["eos"])
    config["eos_token_id"] = [ids["eos"], *model.extra_stop_token_ids] if model.extra_stop_token_ids else ids["eos"]
    if architecture.model_type == "xlm":
        languages = {code: index for index, code in enumerate(model.lists.get("languages", []))}
        language_id = languages.get((language or "en").lower(), 0)
        config |= {"lang2id": languages, "lang_id": language_id, "mask_token_id": ids.get("mask")}
    return config


def _convert_task_head(
    model: PretrainedModel, architecture: Architecture, heads: Weights, index: int
) -> HfTaskHead | None:
    prefix = f"{TASK_HEAD_PREFIX}{index}."
    weights = {name.removeprefix(prefix): tensor for name, tensor in heads.items() if name.startswith(prefix)}
    return convert_head_to_hf(architecture, model.tasks[index], weights, create_input_format(model).is_causal)


def _build_description(model: PretrainedModel, contents: _ExportContents) -> JsonObject:
    return ExportRecord(
        format_version=EXPORT_VERSION,
        family=model.family.name,
        settings=model.settings.model_dump(),
        vocabulary=model.vocabulary,
        missing=model.missing,
        tasks=tuple(map(dict, model.tasks)),
        history=dict(model.history),
        model_type=contents.config.get("model_type"),
        task_in_transformers=contents.task,
        further_weights=[NATIVE_WEIGHTS_FILE] if contents.native_weights else [],
        has_lists=bool(model.lists),
        has_chat_template=bool(model.chat_template),
        extra_stop_token_ids=model.extra_stop_token_ids,
    ).model_dump()


def _to_json(values: JsonObject) -> str:
    return json.dumps(values, indent=1, ensure_ascii=False) + "\n"
