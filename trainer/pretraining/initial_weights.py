"""`--init`: the model whose weights a run starts from.

The new run does not inherit `weights`, `weight_changes`, `bf16`, `compile` or `loader_workers`. Its family may differ
from the model's if the parameters are the same, and missing heads start at random. The data position continues exactly
only with the same `seed` and `model.length`.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.directories import Directory
from corpusmill.corpus.vocabulary.roles import COMMON_SPECIAL_TOKENS
from corpusmill.trainer.config.settings import SUITE_SETTINGS, TrainingSettings
from corpusmill.trainer.config.validation import parse_settings
from corpusmill.trainer.models import PretrainedModel
from corpusmill.trainer.models.files import WEIGHTS_FILE
from corpusmill.trainer.models.pretrained import StateDictMismatchError
from corpusmill.trainer.pretraining.job import PretrainingJob
from corpusmill.trainer.runs.run_directory import RUN_FILE, load_record, load_resumable_record
from corpusmill.trainer.runtime.progress import print_message

# These are specific to a corpus or a machine.
_NOT_INHERITED = {"weights", "weight_changes", "bf16", "compile", "loader_workers", *SUITE_SETTINGS}
_CORPUS_LISTS = {"words", "lexicon", "entities", "languages"}  # config keys for the sizes of corpus-derived lists


@dataclass(frozen=True)
class InitialModel:
    """The model that `--init` names."""

    model: PretrainedModel

    def inherit_settings(self, defaults: TrainingSettings, model_config_only: bool) -> TrainingSettings:
        """Returns `defaults` with this model's values for the settings that both families have."""
        values = _get_common_values(self.model.settings, defaults)
        inherited = {} if model_config_only else {key: values[key] for key in values.keys() - _NOT_INHERITED}
        return parse_settings(inherited | {"model": _get_common_values(self.model.shape, defaults.model)}, defaults)

    def compute_start_epochs(self, corpus: Directory) -> dict[str, float]:
        """Returns, by source, the epochs that this model has read of `corpus`. Empty if it was trained on another."""
        model = self.model
        if model.tasks or not model.history:
            return {}
        try:
            job = PretrainingJob.from_history(model.family, corpus, model.directory, model.settings, model.history)
        except UserError:  # the model's family or settings cannot read this corpus
            return {}
        if job is None:
            return {}
        return job.data_order.start_epochs | job.mixture.compute_positions(model.history["metrics"]["step"])

    def check_compatibility(self, job: PretrainingJob) -> None:
        """Raises UserError unless this model's vocabulary, weights and lists are compatible with `job`."""
        model = self.model
        self._check_vocabulary(job)
        if mismatch := self._describe_mismatch(job):
            raise UserError(
                f"the weights of {model.name} ({model.family.name}) do not fit this {job.family.name} model: "
                f"{mismatch}. Leave the model's shape unset, and choose a family with the same parameters"
            )
        self._check_corpus_lists(job)
        if model.missing:
            print_message(f"{model.name} has no weights for {', '.join(model.missing)}; those start at random")

    def _check_corpus_lists(self, job: PretrainingJob) -> None:
        """Raises UserError if a corpus-derived list differs, since its embeddings would then mean other items."""
        history = self.model.history
        for name in _CORPUS_LISTS.intersection(vars(job.settings.model)):
            if history and not self.model.tasks:
                same_weights = name != "words" or history["source_weights"] == job.get_source_weights()
                is_compatible = history["data_digest"] == job.compute_data_digest() and same_weights
            else:  # its pretraining corpus is unknown, so compare the lists themselves
                lists = self.model.lists
                is_compatible = (
                    lists == job.objective.get_corpus_lists() if lists else getattr(self.model.shape, name) == 1
                )
            if not is_compatible:
                raise UserError(
                    f"{self.model.name} has weights for the {name} of its own corpus, so it can continue only on that "
                    "corpus, with the same sources and source weights"
                )

    def _check_vocabulary(self, job: PretrainingJob) -> None:
        old, new = self.model.vocabulary.special_ids, job.corpus.vocabulary.special_ids
        roles = [role for role in ("eos", *job.family.objective.roles) if role in old]
        same_tokens = _get_encoding_components(self.model.tokenizer_json) == _get_encoding_components(
            job.corpus.tokenizer_json
        )
        if not (same_tokens and all(old[role] == new[role] for role in roles)):
            raise UserError(
                f"{job.data} has another vocabulary than {self.model.name}; "
                f"build it again with this line in place of the recipe's `tokenizer` block:\n"
                f"{self._format_recipe_line(roles)}"
            )

    def _format_recipe_line(self, roles: list[str]) -> str:
        model = self.model
        name = str(model.directory.absolute()) if Path(model.name).expanduser().exists() else model.name
        tokens = {role: model.tokenizer.id_to_token(model.vocabulary.special_ids[role]) for role in roles}
        nonstandard_tokens = {
            role: token for role, token in tokens.items() if token and token not in COMMON_SPECIAL_TOKENS[role]
        }
        special = (
            f", special_tokens: {json.dumps(nonstandard_tokens, ensure_ascii=False)}" if nonstandard_tokens else ""
        )
        return f"tokenizer: {{pretrained: {json.dumps(name, ensure_ascii=False)}{special}}}"

    def _describe_mismatch(self, job: PretrainingJob) -> str | None:
        if (
            heads := self.model.shape.heads
        ) != job.settings.model.heads:  # the weights' shapes do not reveal the head count
            return f"they are for model.heads={heads}"
        try:
            self.model.read_matching_weights(
                job.family.build_uninitialized(job.settings.model, job.corpus.vocabulary.size)
            )
        except StateDictMismatchError as mismatch:
            return str(mismatch)
        return None


def rewind_initial_model(model: PretrainedModel, output_directory: Path) -> PretrainedModel:
    """Returns `model` with the digest and steps that it had when the run in `output_directory` started from it.

    They differ if `model` is a run that has since been given more steps, which keeps its former last checkpoint.
    The result is only for resuming that run, which needs none of the model's weights.
    """
    record = load_resumable_record(output_directory)
    if record is None or not (model.directory / RUN_FILE).is_file() or record.init in (None, model.digest):
        return model
    for step in load_record(model.directory).lengthened_at:
        weight_files = (model.directory / "checkpoints" / f"step-{step:08d}" / WEIGHTS_FILE,)
        former_model = replace(model, settings=model.settings.replace(steps=step), weight_files=weight_files)
        if weight_files[0].is_file() and former_model.digest == record.init:
            return former_model
    return model


def _get_encoding_components(tokenizer_json: bytes) -> list[Any]:
    """Returns the parts of a tokenizer that determine a text's ids. Special tokens do not: their strings stay text."""
    components = json.loads(Tokenizer.from_buffer(tokenizer_json).to_str())
    added = [token for token in components["added_tokens"] if not token["special"]]
    return [components["normalizer"], components["pre_tokenizer"], components["model"], added]


def _get_common_values(source: Any, destination: Any) -> dict[str, Any]:
    return {key: value for key, value in source.model_dump().items() if key in vars(destination)}
