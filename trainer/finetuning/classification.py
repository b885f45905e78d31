"""Classification and regression of one text or a pair."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from corpusmill.corpus.quality.metrics import compute_spearman
from corpusmill.trainer.data.input_formats import InputSequence
from corpusmill.trainer.dataset import IGNORED
from corpusmill.trainer.finetuning.metrics import (
    compute_accuracy,
    compute_f1_by_label,
    compute_pearson,
)
from corpusmill.trainer.finetuning.task_adapter import (
    Metrics,
    Prediction,
    TaskAdapter,
    TrainingItem,
    compute_majority_baseline,
    compute_probabilities,
)
from corpusmill.trainer.labelled.cells import to_label
from corpusmill.trainer.labelled.records import TaskExample


class _TextAdapter(TaskAdapter):
    def _encode_example(self, example: TaskExample) -> list[InputSequence]:
        """Encodes `example`. For a symmetric task, a causal model gets the pair in both orders."""
        if example.text2 is not None and self.input_format.is_causal and self.task.kind in ("similarity", "regression"):
            return [
                self.encode_sequence(example.text, example.text2),
                self.encode_sequence(example.text2, example.text),
            ]
        return [self.encode_sequence(example.text, example.text2)]


class ClassificationAdapter(_TextAdapter):
    """The adapter for classification, entailment and similarity."""

    def encode_examples(self, examples: Sequence[TaskExample]) -> list[TrainingItem]:
        """Returns one item for each example, with its class index as the target."""
        class_ids: dict[str | None, int] = {name: index for index, name in enumerate(self.task.label_names)}
        return [
            TrainingItem(index, self._encode_example(example), class_ids.get(example.label, IGNORED))
            for index, example in enumerate(examples)
        ]

    def decode_predictions(
        self, examples: Sequence[TaskExample], items: Sequence[TrainingItem], outputs: Sequence[Tensor]
    ) -> list[Prediction]:
        """Returns each example's most probable label and the probability of every label."""
        names = self.task.label_names
        return [
            {
                "prediction": self.task.labels[int(logits.argmax())],
                "probability": max(distribution := compute_probabilities(logits)),
                "probabilities": dict(zip(names, distribution, strict=True)),
            }
            for logits in outputs
        ]

    def compute_metrics(self, examples: Sequence[TaskExample], predicted: Sequence[Any]) -> Metrics:
        """Returns accuracy, macro F1 and, for yes-or-no labels, the positive class's F1."""
        expected, predicted = (
            [str(example.label) for example in examples],
            [str(to_label(label)) for label in predicted],
        )
        f1 = compute_f1_by_label(expected, predicted)
        metrics = {"accuracy": compute_accuracy(expected, predicted), "macro_f1": statistics.fmean(f1.values())}
        if self.task.label_names in (["0", "1"], ["false", "true"], ["no", "yes"]):
            metrics["f1"] = f1.get(self.task.label_names[1], 0.0)
        return metrics

    def compute_baseline(self, examples: Sequence[TaskExample]) -> Metrics:
        """Returns the accuracy of the most common label."""
        return compute_majority_baseline([example.label for example in examples])

    def list_messages(self, examples: Sequence[TaskExample], items: Sequence[TrainingItem]) -> list[str]:
        """Also reports labels that the training file lacks."""
        unseen_labels = sorted(
            {example.label for example in examples if example.label is not None} - set(self.task.label_names)
        )
        warning = f"the training file has no label {', '.join(unseen_labels[:10])}, so those rows count as wrong"
        return super().list_messages(examples, items) + [warning] * bool(unseen_labels)


class RegressionAdapter(_TextAdapter):
    """The adapter for regression. Targets are standardised, so that one learning rate suits any scale."""

    baseline_name = "always the mean"

    def encode_examples(self, examples: Sequence[TaskExample]) -> list[TrainingItem]:
        """Returns one item for each example, with its standardised score as the target."""
        mean, scale = self.task.mean, self.task.scale
        return [
            TrainingItem(
                index,
                self._encode_example(example),
                float(IGNORED) if example.score is None else (example.score - mean) / scale,
            )
            for index, example in enumerate(examples)
        ]

    def decode_predictions(
        self, examples: Sequence[TaskExample], items: Sequence[TrainingItem], outputs: Sequence[Tensor]
    ) -> list[Prediction]:
        """Returns each example's score on the training file's scale."""
        return [{"prediction": float(f"{float(output) * self.task.scale + self.task.mean:.7g}")} for output in outputs]

    def is_labelled(self, example: TaskExample) -> bool:
        """Whether `example` has a score."""
        return example.score is not None

    def compute_metrics(self, examples: Sequence[TaskExample], predicted: Sequence[Any]) -> Metrics:
        """Returns Pearson's and Spearman's correlations and the RMSE."""
        expected, actual = np.array([example.score for example in examples]), np.array(predicted)
        rmse = float(np.sqrt(np.mean((expected - actual) ** 2)))
        return {
            "pearson": compute_pearson(expected, actual),
            "spearman": compute_spearman(expected, actual),
            "rmse": rmse,
        }

    def compute_baseline(self, examples: Sequence[TaskExample]) -> Metrics:
        """Returns the RMSE of always predicting the mean."""
        return {"rmse": float(np.array([example.score for example in examples]).std())}
