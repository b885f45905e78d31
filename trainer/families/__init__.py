"""Model families. Each is a module of this package, named after the family, that declares a FAMILY."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.trainer.config.settings import ModelConfig, TrainingSettings
from corpusmill.trainer.config.validation import parse_settings
from corpusmill.trainer.nn.transformer import LanguageModel
from corpusmill.trainer.objectives import Objective

_DEFAULT_VOCABULARY_SIZE = 16_384  # a default recipe's


@dataclass(frozen=True)
class TaskHeadConfig:
    """How fine-tuning puts a task head on a family's model."""

    uses_mean_pooling: bool = False  # instead of the state at the pooling position
    mixes_layers: bool = False  # whether the head reads a learned scalar mix of all layers
    has_dense_layer: bool = True  # between the pooled state and the classifier
    supports_extension_layers: bool = False


class _SkipInitializationMode(TorchFunctionMode):
    """Turns the random initialisers of `nn.init` into no-ops. Unlike the meta device, it leaves buffers valid."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function in (nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_):
            return keywords["tensor"]
        return function(*arguments, **(keywords or {}))


@dataclass(frozen=True)
class Family:
    """The declaration of a model family: its architecture, objective and sizes."""

    name: str
    build: Callable[[Any, int], LanguageModel]  # takes the family's ModelConfig and a vocabulary size
    objective: type[Objective]
    sizes: Mapping[str, TrainingSettings]
    published_vocabulary: int
    vocabulary_by_size: Mapping[str, int] = field(default_factory=dict)  # exceptions to `published_vocabulary`
    hf_model_type: str | None = None  # `model_type` in transformers, if that library has the architecture
    task_head: TaskHeadConfig = TaskHeadConfig()

    def get_size_settings(self, name: str) -> TrainingSettings:
        """Returns the settings of the size `name`, or raises UserError."""
        if name.lower() not in self.sizes:
            raise UserError(f"{self.name} has no size '{name}'; {suggest_choice(name, self.sizes)}")
        return self.sizes[name.lower()]

    def build_uninitialized(self, config: ModelConfig, vocabulary_size: int) -> LanguageModel:
        """Builds a model without initialising its weights, which would take seconds."""
        with torch.random.fork_rng(devices=[]), _SkipInitializationMode():
            return self.build(config, vocabulary_size)

    def build_on_meta_device(self, config: ModelConfig, vocabulary_size: int) -> LanguageModel:
        """Builds a model that allocates nothing, for the names and shapes of its weights."""
        with torch.device("meta"):
            return self.build_uninitialized(config, vocabulary_size)

    def count_parameters(self, size: str) -> int:
        """Returns the number of parameters at `size`, without allocating them."""
        vocabulary_sizes = {
            "tiny": _DEFAULT_VOCABULARY_SIZE,
            "small": _DEFAULT_VOCABULARY_SIZE,
            **self.vocabulary_by_size,
        }
        vocabulary_size = vocabulary_sizes.get(size, self.published_vocabulary)
        return self.build_on_meta_device(self.get_size_settings(size).model, vocabulary_size).count_parameters()

    def parse_saved_settings(self, values: Mapping[str, Any]) -> TrainingSettings:
        """Returns the JSON `values` as this family's settings class."""
        return parse_settings(values, self.get_size_settings("tiny"))


def list_family_names() -> list[str]:
    """Returns the name of every family."""
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load_family(name: str) -> Family:
    """Imports and returns the family `name`, or raises UserError."""
    if name.lower().replace("_", "-") not in list_family_names():
        raise UserError(f"there is no model family '{name}'; {suggest_choice(name, list_family_names())}")
    return importlib.import_module(f"{__name__}.{name.lower().replace('-', '_')}").FAMILY
