"""An experiment's directory, in which every intermediate result is stored under a digest of its inputs."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from corpusmill.beam_config.profiles import load_profile
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.report.page import REPORT, render_page
from corpusmill.corpus.storage.atomic_output import SYSTEM_ENTRIES, replace_file
from corpusmill.corpus.storage.build_state import EXPERIMENT_MARKER
from corpusmill.corpus.storage.directories import open_directory
from corpusmill.corpus.vocabulary.serialization import TOKENIZER_FILE
from corpusmill.corpus.vocabulary.text import load_tokenizer
from corpusmill.pipelines.core.code_hash import describe_code
from corpusmill.pipelines.core.tasks import compute_digest
from corpusmill.trainer.config.settings import TrainingSettings
from corpusmill.trainer.evaluation.eval_sets import EvalSet, load_eval_sets
from corpusmill.trainer.experiments import worker
from corpusmill.trainer.experiments.arms import BuiltArm
from corpusmill.trainer.experiments.comparison import ArmScores, compute_jackknife_losses
from corpusmill.trainer.experiments.eval_items import select_items
from corpusmill.trainer.experiments.pool import WorkerPool, choose_worker_count
from corpusmill.trainer.experiments.samples import sample_arm
from corpusmill.trainer.experiments.settings import FAMILY, ExperimentSettings
from corpusmill.trainer.experiments.training_data import TrainingData, build_training_data, train_shared_vocabulary
from corpusmill.trainer.families import load_family
from corpusmill.trainer.runs.run_directory import parse_run_directory
from corpusmill.trainer.runtime.hardware import get_device_name, get_peak_flops, select_device, should_use_bf16
from corpusmill.trainer.runtime.progress import print_message

RESULTS_FILE = "results.json"
_ASSUMED_MFU = 0.3
_SCORING_COST_RATIO = 1.2


@dataclass(frozen=True)
class Variant:
    """Training data with source weights, which sum to 1."""

    name: str
    data: TrainingData
    weights: Mapping[str, float]

    def count_epochs(self, tokens: int) -> dict[str, float]:
        """Returns how many times a run of `tokens` tokens reads each source."""
        sizes = self.data.source_tokens
        return {source: tokens * weight / sizes[source] for source, weight in self.weights.items() if weight}


class Experiment:
    """Trains and scores variants in the directory `out`. Creating it validates `settings`, and writes nothing.

    `split_count` is the number of disjoint sets of evaluation items, each of the size that one comparison needs.
    """

    def __init__(self, out: str | Path, settings: ExperimentSettings, split_count: int = 1) -> None:
        self.directory, self.settings = parse_run_directory(out).absolute(), settings
        self.training = settings.create_training_settings()
        self.tokens = self.training.steps * self.training.batch_size * self.training.model.length
        self._pool = WorkerPool(settings.workers, settings.progress)
        load_profile(settings.runner or "in-process")  # so that a dry run rejects an invalid one
        if not settings.eval:
            raise UserError("give --eval: a file of held-out text or questions, or the name of a task or suite")
        eval_sets = load_eval_sets(settings.eval, task_data=settings.task_data)
        self.items = select_items(eval_sets, self.tokens, settings.limit, split_count)

    def estimate_cost(self, run_count: int) -> dict[str, Any]:
        """Returns the model's size and the cost of `run_count` runs, and prints them."""
        config, worker_count = self.training.model, choose_worker_count(self.settings.workers, run_count)
        model = load_family(FAMILY).build_on_meta_device(config, self.settings.get_vocab_size())
        device, flops = select_device(), run_count * self.tokens * model.count_flops_per_token()
        peak_flops = get_peak_flops(device, should_use_bf16(self.training, device))
        # On a CPU, `peak_flops` is that of all this process's threads.
        device_count = min(worker_count, torch.cuda.device_count()) or worker_count / torch.get_num_threads()
        seconds = _SCORING_COST_RATIO * flops / (_ASSUMED_MFU * peak_flops * device_count)
        duration = f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else f"{math.ceil(seconds / 60)} min"
        self.print_progress(
            f"cost: {run_count} runs of {self.tokens:,} tokens, each a model of {model.count_parameters():,} "
            f"parameters; {flops:.1e} FLOPs, about {duration} on {worker_count} x {get_device_name(device)}"
        )
        description = {"family": FAMILY, "parameters": model.count_parameters(), "layers": config.layers}
        return {
            "model": description | {"width": config.width, "vocab_size": self.settings.get_vocab_size()},
            "tokens": self.tokens,
            "seeds": self.settings.seeds,
            "cost": {"runs": run_count, "flops": flops, "estimated_seconds": round(seconds), "workers": worker_count},
        }

    def print_progress(self, message: str) -> None:
        """Prints `message` to stderr, unless `progress` is off."""
        if self.settings.progress:
            print_message(message)

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Creates and locks the directory, and stops the workers afterwards.

        Raises UserError if it holds other files, or another process has it.
        """
        directory, marker = self.directory, self.directory / EXPERIMENT_MARKER
        if not marker.exists() and (
            directory.is_file() or set(open_directory(directory).list_names()) - SYSTEM_ENTRIES
        ):
            raise UserError(f"--out {directory} holds files that are not an experiment; give a new or empty directory")
        directory.mkdir(parents=True, exist_ok=True)
        marker.touch()
        try:
            lock = FileLock(directory / f"{EXPERIMENT_MARKER}.lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"another experiment is writing to {directory}; wait, or give another --out") from None
        with lock, closing(self._pool):
            for name in (RESULTS_FILE, REPORT):  # they may describe other inputs
                (directory / name).unlink(missing_ok=True)
            yield

    def prepare_data(
        self,
        arms: Sequence[BuiltArm],
        weights: Sequence[Mapping[str, float]],
        max_weights: Sequence[Mapping[str, float]] | None = None,
    ) -> list[TrainingData]:
        """Returns each arm's training data. The vocabulary follows `weights`; the samples can fill `max_weights`."""
        self.print_progress("sampling, decontaminating and tokenizing")
        samples, data = [], []
        for arm, source_weights in zip(arms, max_weights or weights, strict=True):
            with prefix_errors(arm.name):
                samples.append(sample_arm(arm, source_weights, self.tokens, self.directory))
        vocab_size = self.settings.get_vocab_size()
        vocabulary = train_shared_vocabulary(list(zip(samples, weights, strict=True)), vocab_size, self.directory)
        texts = self.items.removed_texts
        eval_texts = self.directory / "evaluation" / f"{compute_digest(texts)}.jsonl"
        if not eval_texts.exists():
            with replace_file(eval_texts) as path:
                path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        for arm, sample in zip(arms, samples, strict=True):
            with prefix_errors(arm.name):
                data.append(build_training_data(sample, vocabulary, eval_texts, self.directory, self.settings.runner))
        return data

    def score_variants(
        self, variants: Sequence[Variant], seeds: Sequence[int], split: int = 0, steps: int | None = None
    ) -> list[ArmScores]:
        """Returns the scores of each variant on `items.splits[split]`. Only the runs that have none yet are trained."""
        eval_sets, training = self.items.splits[split], self.training.replace(steps=steps or self.training.steps)
        items = [[tuple(item.requests[item.answer_index]) for item in eval_set.items] for eval_set in eval_sets]
        requests = [
            [self._create_request(variant, training.replace(seed=seed), eval_sets, items) for seed in seeds]
            for variant in variants
        ]
        distinct = {request.scores_path: request for runs in requests for request in runs}
        pending = [request for path, request in distinct.items() if not path.exists()]
        if len(pending) < len(distinct):
            self.print_progress(f"{len(distinct) - len(pending)} of {len(distinct)} runs have already finished")
        self._pool.run_requests(pending)

        byte_counts = [np.array([item.byte_count for item in eval_set.items]) for eval_set in eval_sets]
        tokenizer = load_tokenizer(variants[0].data.directory / "tokenizer" / TOKENIZER_FILE)
        target_ids = [
            np.concatenate([tokenizer.encode(text).ids for text in eval_set.list_targets()]) for eval_set in eval_sets
        ]
        id_counts = [np.bincount(ids.astype(int), minlength=tokenizer.get_vocab_size()) for ids in target_ids]
        target_rates = np.array([counts / sizes.sum() for counts, sizes in zip(id_counts, byte_counts, strict=True)])
        scores = []
        for variant, runs in zip(variants, requests, strict=True):
            nats_by_run = [json.loads(request.scores_path.read_bytes()) for request in runs]
            bits = [-np.array(nats) / math.log(2) for nats in zip(*nats_by_run, strict=True)]
            losses = compute_jackknife_losses(variant.data.token_counts, variant.weights, self.tokens, target_rates)
            scores.append(ArmScores(bits, byte_counts, losses))
        return scores

    def _create_request(
        self, variant: Variant, training: TrainingSettings, eval_sets: list[EvalSet], items: Any
    ) -> worker.RunRequest:
        training = training.replace(weights=dict(variant.weights))
        code = describe_code(frozenset([worker.__name__]))
        run_key = compute_digest(code, variant.data.digest, training.model_dump())
        return worker.RunRequest(
            f"{variant.name!r}, seed {training.seed}",
            variant.data.directory,
            training,
            self.directory / "runs" / run_key,
            eval_sets,
            self.directory / "scores" / f"{compute_digest(run_key, items)}.json",
        )

    def describe_tasks(self, split: int = 0) -> list[dict[str, Any]]:
        """Returns the name of each task, and the number of its items that are scored."""
        return [{"name": eval_set.name, "items": len(eval_set)} for eval_set in self.items.splits[split]]

    def write_results(self, title: str, results: dict[str, Any], script: str) -> None:
        """Writes `results` as JSON, and as the page that the report package's `script` draws."""
        directory = open_directory(self.directory)
        directory.write(RESULTS_FILE, (json.dumps(results, indent=1) + "\n").encode())
        directory.write(REPORT, render_page(title, results, ("experiment.js", script)))


@contextmanager
def prefix_errors(arm_name: str) -> Iterator[None]:
    """Puts `arm_name` before the message of a UserError."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{arm_name}: {error}") from None


def normalize_weights(weights: Mapping[str, float]) -> dict[str, float]:
    """Returns `weights` as fractions of their sum."""
    return {source: weight / sum(weights.values()) for source, weight in weights.items()}
