"""A trained model from any source: its settings, its tokenizer, and a function that reads its weights."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.corpus.manifest import VocabularySummary
from corpusmill.trainer.config.settings import TrainingSettings
from corpusmill.trainer.data.input_formats import InputFormat
from corpusmill.trainer.families import Family, list_family_names, load_family
from corpusmill.trainer.labelled.roles import parse_task_type
from corpusmill.trainer.nn.layers import initialize_weights
from corpusmill.trainer.nn.transformer import LanguageModel
from corpusmill.trainer.runtime.hardware import select_device

LISTS_FILE = "lists.json"
TASK_HEAD_PREFIX = "heads."  # the prefix of each weight that fine-tuning added

_TRUNCATABLE_WEIGHTS = ("embedding.weight", "head.weight", "head.bias", "labels.positions.weight")

Weights = dict[str, Tensor]


class StateDictMismatchError(Exception):
    """Saved weights do not match a network. The message names the first weight that differs."""


@dataclass(frozen=True, eq=False)
class PretrainedModel:
    """A trained model, as `open_model` returns it. Its weights are read only when a network is built."""

    name: str  # as the user gave it
    directory: Path
    family: Family
    settings: TrainingSettings  # for a Hugging Face model, only `model` comes from its files
    vocabulary: VocabularySummary
    tokenizer_json: bytes = field(repr=False)
    weight_files: tuple[Path, ...]
    read_weights: Callable[[], Weights] = field(repr=False)  # reads a new copy of all weights, under native names
    missing: tuple[str, ...] = ()  # modules without saved weights, such as "head" or "pooler.classifier"
    tasks: tuple[Mapping[str, Any], ...] = ()  # the fine-tuned tasks, as run.json lists them
    lists: Mapping[str, Any] = field(default_factory=dict, repr=False)  # from its corpus: n-grams, languages...
    history: Mapping[str, Any] = field(default_factory=dict)  # of its run: data_digest, source_weights, metrics
    chat_template: str | None = field(default=None, repr=False)  # Jinja source, copied to exports and never rendered
    extra_stop_token_ids: tuple[int, ...] = ()  # tokens other than eos that end generation

    @property
    def shape(self) -> Any:
        """The model's config: the `model.*` settings."""
        return self.settings.model

    @property
    def prepends_bos(self) -> bool:
        """Whether every prompt starts with the bos token."""
        return getattr(self.shape, "prepend_bos", False)

    @property
    def document_start_id(self) -> int:
        """The id that precedes a document's first token in causal training: eos, unless bos is prepended."""
        special_ids = self.vocabulary.special_ids
        return special_ids["bos" if self.prepends_bos and "bos" in special_ids else "eos"]

    @property
    def stop_token_ids(self) -> frozenset[int]:
        """The ids that end generation."""
        return frozenset({self.vocabulary.special_ids["eos"], *self.extra_stop_token_ids})

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer, without truncation or padding. It encodes a literal "[MASK]" as ordinary text."""
        tokenizer = Tokenizer.from_buffer(self.tokenizer_json)
        tokenizer.encode_special_tokens = True
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the weight files."""
        digest = hashlib.sha256()
        for path in self.weight_files:
            with path.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
        return digest.hexdigest()

    def get_task_index(self, name: str) -> int:
        """Returns the index in `tasks` of the task called `name`, or of the only task whose type is `name`."""
        names, task_types = ([task[key] for task in self.tasks] for key in ("name", "kind"))
        if name in names:
            return names.index(name)
        with suppress(UserError):
            task_type = name if name in task_types else parse_task_type(name)
            if task_types.count(task_type) == 1:
                return task_types.index(task_type)
        hint = suggest_choice(name, names) if names else "it is not fine-tuned, so leave out --task"
        raise UserError(f"{self.name} has no task '{name}'; {hint}")

    def network(self, device: torch.device | str | None = None) -> LanguageModel:
        """Builds the torch module and loads its weights. Modules in `missing` get seeded random weights.

        Args:
            device: Where to put the module. The default is the best available device.

        Returns:
            The module, in float32 and in eval mode.
        """
        network = self.family.build_uninitialized(self.shape, self.vocabulary.size)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            for name in self.missing:
                initialize_weights(network.get_submodule(name), self.shape.initial_std)
            if "head" in self.missing and "head.weight" in network.state_dict():  # an untied output matrix
                nn.init.normal_(network.get_parameter("head.weight"), std=self.shape.initial_std)
        self.load_weights_into(network)
        return network.to(device or select_device(single_process_config=self.shape)).eval()

    def load_weights_into(self, network: nn.Module) -> None:
        """Loads the saved weights into `network`. The modules in `missing` keep their current weights."""
        weights = self.read_checked_weights(network)
        for name, parameter in network.state_dict(keep_vars=True).items():
            if name in weights:  # moved one at a time, so that the weights are never in memory twice
                parameter.data = weights.pop(name).to(parameter).contiguous()

    def read_checked_weights(self, network: nn.Module) -> Weights:
        """Returns `read_matching_weights(network)`, possibly in half precision. Raises UserError on a mismatch."""
        try:
            return self.read_matching_weights(network)
        except StateDictMismatchError as error:
            raise UserError(f"the weights of {self.name} do not fit its own settings: {error}; copy it again") from None

    def read_matching_weights(self, network: nn.Module) -> Weights:
        """Returns the saved weights for `network`'s state dict, or raises StateDictMismatchError.

        A network with a shorter context or a smaller vocabulary gets the first rows of those embeddings.
        """
        saved = {name: tensor for name, tensor in self.read_weights().items() if not name.startswith(TASK_HEAD_PREFIX)}
        expected, weights = network.state_dict(), {}
        for name in saved | expected:
            if self.is_missing_weight(name):
                continue
            if name in saved and name in expected:
                weights[name] = (
                    saved[name][: len(expected[name])] if name.endswith(_TRUNCATABLE_WEIGHTS) else saved[name]
                )
            if name not in weights or weights[name].shape != expected[name].shape:
                saved_shape, expected_shape = (
                    list(state_dict[name].shape) if name in state_dict else "absent" for state_dict in (saved, expected)
                )
                raise StateDictMismatchError(f"{name} is {saved_shape} there, and {expected_shape} here")
        return weights

    def read_head_weights(self) -> Weights:
        """Returns the weights of the fine-tuned heads, without TASK_HEAD_PREFIX."""
        weights = self.read_weights().items()
        return {
            name.removeprefix(TASK_HEAD_PREFIX): tensor for name, tensor in weights if name.startswith(TASK_HEAD_PREFIX)
        }

    def is_missing_weight(self, weight_name: str) -> bool:
        """Whether `weight_name` belongs to a module in `missing`."""
        return any(weight_name.startswith(f"{module}.") for module in self.missing)

    def check_family(self, action: str, is_supported: Callable[[Family], object]) -> None:
        """Raises UserError, listing the families that support the command or option `action`, if this one does not."""
        if not is_supported(self.family):
            supported_names = [name for name in list_family_names() if is_supported(load_family(name))]
            raise UserError(
                f"{self.name} is of the family {self.family.name}; `{action}` takes {', '.join(supported_names)}"
            )

    def check_lm_head(self, action: str) -> None:
        """Raises UserError if the model has no language-model head, which `action` needs."""
        if "head" in self.missing:
            raise UserError(
                f"{self.name} was saved without the head that predicts tokens, which `{action}` needs; "
                "give the pretrained model that it came from. `embed` and `finetune` take it as it is"
            )


def create_input_format(model: PretrainedModel, **options: Any) -> InputFormat[PretrainedModel]:
    """Returns the input format of `model`. `options`, such as `language`, are family-specific; None omits one."""
    explicit_options = {name: value for name, value in options.items() if value is not None}
    for name in explicit_options:
        model.check_family(f"--{name}", lambda family: name in family.objective.input_format.options)  # noqa: B023
    return model.family.objective.input_format(model, **explicit_options)
