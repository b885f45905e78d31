"""The pretraining job: a family, its settings and a corpus."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from corpusmill.corpus.annotations.stored import CorpusAnnotations
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import MANIFEST, Manifest, load_manifest
from corpusmill.corpus.mixing import Mixture, Weights, get_vocabulary
from corpusmill.corpus.storage.dependent_runs import record_run
from corpusmill.corpus.storage.directories import Directory, open_directory
from corpusmill.corpus.vocabulary.text import remove_template
from corpusmill.trainer.config.settings import TrainingSettings
from corpusmill.trainer.data.sample_reader import SampleReader
from corpusmill.trainer.engine.job import MicroBatch, TrainingJob
from corpusmill.trainer.families import Family, load_family
from corpusmill.trainer.models import PretrainedModel, open_model
from corpusmill.trainer.models.pretrained import LISTS_FILE
from corpusmill.trainer.nn.transformer import LanguageModel, Transformer
from corpusmill.trainer.objectives import Objective, TrainingCorpus, add_special_roles
from corpusmill.trainer.pretraining.batches import build_micro_batches
from corpusmill.trainer.pretraining.data_order import DataOrder, measure_row_tokens
from corpusmill.trainer.pretraining.tracking import SuiteTracker
from corpusmill.trainer.pretraining.validation import PretrainingValidator, list_validated_sources
from corpusmill.trainer.runs.run_directory import RUN_TOKENIZER, TOKENIZER_CONFIG, RunIdentity, RunRecord
from corpusmill.trainer.runtime.distributed import DistributedContext
from corpusmill.trainer.runtime.progress import describe_usage

_MIN_LENGTH_WITH_SPECIAL_TOKENS = 12


@dataclass(eq=False)
class PretrainingJob(TrainingJob):
    """A pretraining run, with everything that is determined before its first step."""

    command: ClassVar[str] = "train"
    is_pretraining: ClassVar[bool] = True

    family: Family
    data: Directory
    out: Path
    settings: TrainingSettings
    init: PretrainedModel | None = None  # the model whose weights this one starts from
    data_order: DataOrder = field(default_factory=DataOrder)  # sources that it has no `row_tokens` for are measured
    branch: dict[str, Any] = field(default_factory=dict)  # identifies the checkpoint that this run branches from

    @cached_property
    def corpus(self) -> TrainingCorpus:
        """The corpus, with the vocabulary and annotations that the objective needs."""
        manifest, objective = load_manifest(self.data), self.family.objective
        vocabulary = add_special_roles(get_vocabulary(manifest, self.data), objective.roles)
        needs = objective.get_required_annotations(self.settings)
        annotations = CorpusAnnotations(self.data, manifest, needs, self.family.name) if needs else None
        path = manifest.get_tokenizer_paths().get("tokenizer.json", "tokenizer/tokenizer.json")
        try:
            return TrainingCorpus(self.data, manifest, vocabulary, annotations, remove_template(self.data.read(path)))
        except FileNotFoundError:
            raise UserError(f"{self.data}/{path} is missing; copy or build the corpus again") from None

    @cached_property
    def objective(self) -> Objective:
        """The family's objective on this corpus."""
        if self.family.objective.roles and self.settings.model.length < _MIN_LENGTH_WITH_SPECIAL_TOKENS:
            raise UserError(
                f"{self.family.name} needs positions for its special tokens; "
                f"set model.length={_MIN_LENGTH_WITH_SPECIAL_TOKENS} or more"
            )
        return self.family.objective(self.settings, self.corpus)

    @property
    def is_calibrated(self) -> bool:
        """Whether weights, epochs and token counts are corrected for rows that are not one full window of text."""
        return not (self.objective.has_full_rows or self.data_order.counts_padding)

    @cached_property
    def measured_data_order(self) -> DataOrder:
        """`data_order`, with `row_tokens` for every source if the run is calibrated."""
        if not self.is_calibrated:
            return self.data_order
        reader, row_tokens = self._uncalibrated_reader, dict(self.data_order.row_tokens)
        for source, name in enumerate(reader.mixture.sources):
            if name not in row_tokens:
                row_tokens[name] = measure_row_tokens(self.objective, reader, source)
        return replace(self.data_order, row_tokens=row_tokens)

    @cached_property
    def reader(self) -> SampleReader:
        """The reader of the training split."""
        mixture = self._uncalibrated_reader.mixture
        if self.is_calibrated:
            mixture = mixture.calibrate(self.measured_data_order.row_tokens)
        return SampleReader(self.data, mixture, self.corpus.annotations, self.settings.seed, is_validation=False)

    @cached_property
    def _uncalibrated_reader(self) -> SampleReader:
        settings = self.settings
        return self.open_reader(
            "train",
            settings.weights,
            settings.batch_size,
            settings.seed,
            weight_changes=settings.weight_changes,
            start_epochs=self.data_order.start_epochs,
            padded_sources=self.objective.list_padded_sources() if self.is_calibrated else (),
        )

    @property
    def mixture(self) -> Mixture:
        """The mixture of the training split."""
        return self.reader.mixture

    def open_reader(
        self, split: str, weights: Weights, batch_size: int, seed: int, **mixture_options: Any
    ) -> SampleReader:
        """Returns a reader of `split` with the objective's window schedule."""
        length, run_length = self.objective.get_window_schedule()
        mixture = Mixture(
            self.data,
            length=length,
            batch_size=batch_size,
            seed=seed,
            weights=weights,
            split=split,
            run_length=run_length,
            manifest=self.corpus.manifest,
            **mixture_options,
        )
        return SampleReader(self.data, mixture, self.corpus.annotations, seed, is_validation=split == "validation")

    def get_source_weights(self, step: int = 0) -> dict[str, int]:
        """Returns the weights above 0 that apply after `step`, which is 0 or a step of `weight_changes`."""
        weights = zip(self.mixture.sources, self.mixture.weights_by_step[step], strict=True)
        return {name: weight for name, weight in weights if weight}

    def get_changed_weights(self) -> dict[str, dict[str, int]]:
        """Returns the `source_weights` after each step of `weight_changes`."""
        return {key: self.get_source_weights(int(key)) for key in self.settings.weight_changes}

    def compute_data_digest(self) -> str:
        """Returns a digest of the tokenizer, shards and annotations that the run reads. It ignores their location."""
        shards = [[file.sha256 for file in stream.files] for stream in self.mixture.streams]
        annotation_files = self.corpus.manifest.files_under("annotations") if self.corpus.annotations else []
        tokenizer = hashlib.sha256(self.corpus.tokenizer_json).hexdigest()
        identity = [tokenizer, self.mixture.sources, shards, [file.sha256 for file in annotation_files]]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    def build_model(self) -> LanguageModel:
        """Builds the family's model for the corpus's vocabulary."""
        return self.family.build(self.settings.model, self.corpus.vocabulary.size)

    def initialize_model(self, model: LanguageModel) -> None:
        """Loads the weights of `init` or, without one, lets the objective initialize `model`."""
        if self.init:
            self.init.load_weights_into(model)
        else:
            self.objective.initialize_model(model)

    def build_batches(self, step: int, rows: range, max_rank_row_count: int) -> list[MicroBatch]:
        """Builds the objective's micro-batches from the training split."""
        return build_micro_batches(
            self.objective, self.reader, step - 1, rows, max_rank_row_count, self.settings.micro_batch_size
        )

    def count_flops_per_token(self, model: LanguageModel) -> int:
        """Omits the logits of the positions that are not targets, which the objective does not compute."""
        output_size = model.output_weight.numel() if isinstance(model, Transformer) else 0
        return model.count_flops_per_token() - round(6 * output_size * (1 - self.objective.target_fraction))

    def compute_totals(self, step: int, flops_per_token: int) -> dict[str, int]:
        """Returns the tokens of text and the FLOPs up to `step`."""
        positions = self.settings.batch_size * self.settings.model.length  # XLNet reads more than it advances
        return {"tokens": self.mixture.count_tokens(step), "flops": step * positions * flops_per_token}

    def count_tokens(self, batches: Sequence[MicroBatch]) -> int | None:
        """Returns the tokens of text in padded `batches`, and None for packed ones."""
        if not self.is_calibrated:
            return None
        counts = [
            self.objective.count_text_tokens(micro_batch.batch)
            for micro_batch in batches
            if not micro_batch.is_dummy_batch
        ]
        return None if None in counts else sum(count or 0 for count in counts)

    def list_documents(self, step: int) -> list[tuple[str, list[str]]]:
        """Returns the documents in the mixture's windows of `step`."""
        return [self.mixture.documents(step - 1, row) for row in range(self.settings.batch_size)]

    def create_validator(self, distributed: DistributedContext) -> PretrainingValidator:
        """Returns a validator on the corpus's validation split and on the benchmarks of `suite`."""
        tracker = self.suite_tracker
        return PretrainingValidator(self.objective, self.settings, self.mixture, self.open_reader, distributed, tracker)

    @cached_property
    def suite_tracker(self) -> SuiteTracker | None:
        """The tracker of the setting `suite`, or None without one. Raises UserError if its tasks cannot run."""
        if not self.settings.suite:
            return None
        corpus, lists = self.corpus, json.loads(json.dumps(self.objective.get_corpus_lists()))
        parts = self.family, self.settings, corpus.vocabulary, corpus.tokenizer_json
        return SuiteTracker(PretrainedModel("this run", self.out, *parts, (), read_weights=dict, lists=lists))

    def describe_step(self) -> str:
        """Returns the batch size and the sequence length."""
        return f"{self.settings.batch_size} x {self.settings.model.length} tokens"

    def list_messages(self, is_new: bool) -> list[str]:
        """Returns the table of sources, any warnings, and where the weights and data start."""
        lines = [describe_usage(self.mixture.usage(self.settings.steps))]
        if changed_weights := self.get_changed_weights():
            lines.append(f"weights at first: {_format_weights(self.get_source_weights())}")
            lines += [f"after step {int(key):,}: {_format_weights(value)}" for key, value in changed_weights.items()]
        lines += self.objective.list_messages()
        if missing := sorted(set(self.mixture.sources) - set(list_validated_sources(self.mixture))):
            lines.append(f"no validation loss for {', '.join(missing)}: the corpus holds none of their documents out")
        if is_new and self.init:
            lines.append(f"starting from the weights in {self.init.name}")
        if positions := [f"{name} {epochs:.2f}" for name, epochs in self.data_order.start_epochs.items()]:
            lines.append(f"reading on after the epochs of earlier runs: {', '.join(positions)}")
        if self.branch:
            lines.append(f"branched from {self.branch['checkpoint']}; the table includes the steps before it")
        return lines

    def get_identity(self) -> RunIdentity:
        """Returns the vocabulary, data digest, source weights and initial weights."""
        return RunIdentity(
            self.corpus.vocabulary,
            self.compute_data_digest(),
            self.get_source_weights(),
            init=self.init.digest if self.init else None,
            data=str(self.data if self.data.is_remote else self.data.get_local_path("").absolute()),
            changed_weights=self.get_changed_weights(),
            data_order=asdict(self.measured_data_order),
            branch=self.branch,
        )

    def get_run_files(self) -> dict[str, bytes]:
        """Returns the corpus's tokenizer files and the objective's lists."""
        files = {RUN_TOKENIZER: self.corpus.tokenizer_json}
        if lists := self.objective.get_corpus_lists():
            files[LISTS_FILE] = json.dumps(lists).encode()
        if config := self.corpus.manifest.get_tokenizer_paths().get(TOKENIZER_CONFIG):
            files[TOKENIZER_CONFIG] = self.data.read(config)
        return files

    def register_run(self, *, is_finished: bool) -> None:
        """Records the run in the corpus directory."""
        record_run(self.data, self.out, is_finished=is_finished)

    def describe_other_data(self) -> str:
        """Asks for the same corpus and sources."""
        return f"than it would now read from {self.data}; give the same corpus and sources"

    def to_arguments(self) -> Any:
        """Returns the fields as JSON values, with the measured data order."""
        init, data_order = self.init and self.init.name, asdict(self.measured_data_order)
        return [
            self.family.name,
            str(self.data),
            str(self.out),
            self.settings.model_dump(),
            init,
            data_order,
            self.branch,
        ]

    @classmethod
    def from_arguments(cls, arguments: Any) -> "PretrainingJob":
        """Reopens the corpus and the initial model that `arguments` name."""
        name, data, out, saved_settings, init, data_order, branch = arguments
        family = load_family(name)
        settings, initial_model = family.parse_saved_settings(saved_settings), init and open_model(init)
        return cls(family, open_directory(data), Path(out), settings, initial_model, DataOrder(**data_order), branch)

    @classmethod
    def from_history(
        cls, family: Family, data: Directory, run: Path, settings: TrainingSettings, history: Mapping[str, Any]
    ) -> "PretrainingJob | None":
        """Returns a job with the batches of the run whose `RunRecord.data_history` is `history`.

        Returns None if `data` does not hold that run's tokens. The recipe's weights may have changed since.
        """
        manifest, changed_weights = load_manifest(data), history.get("changed_weights", {})
        sources = set(history["source_weights"]).union(*changed_weights.values())
        if not all(manifest.files_under(f"shards/train/{name}") for name in sources):
            return None
        settings = settings.replace(
            weights=_add_zero_weights(history["source_weights"], manifest),
            weight_changes={key: _add_zero_weights(value, manifest) for key, value in changed_weights.items()},
        )
        job = cls(family, data, run, settings, data_order=DataOrder.from_json(history.get("data_order")))
        return job if job.compute_data_digest() == history["data_digest"] else None

    @classmethod
    def from_record(cls, run: Path, record: RunRecord, data: str | Path | None) -> "PretrainingJob":
        """Returns a job with the batches of `run`. `data` is its corpus, if that has moved."""
        location = data or record.data
        if location is None or (data is None and open_directory(location).get_size(MANIFEST) is None):
            state = f"is no longer in {location}" if location else "is not recorded"
            raise UserError(f"the corpus of {run} {state}; give its location with --data DIR")
        directory = open_directory(location)
        job = cls.from_history(load_family(record.family), directory, run, record.settings, record.data_history)
        if job is None:
            raise UserError(f"{directory} does not hold the tokens that {run} read; give its corpus with --data DIR")
        return job


def _add_zero_weights(weights: Mapping[str, int], manifest: Manifest) -> dict[str, float | None]:
    return {name: weights.get(name, 0) for name in manifest.sources}


def _format_weights(weights: Mapping[str, int]) -> str:
    total = sum(weights.values())
    return ", ".join(f"{name} {weight / total:.1%}" for name, weight in weights.items())
