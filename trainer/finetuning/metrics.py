"""Metrics for classification, regression and tagging."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np


def compute_accuracy(expected: Sequence[Hashable], predicted: Sequence[Hashable]) -> float:
    """Returns the fraction of `predicted` that equals `expected`."""
    return sum(first == second for first, second in zip(expected, predicted, strict=True)) / len(expected)


def compute_f1_by_label(expected: Sequence[str], predicted: Sequence[str]) -> dict[str, float]:
    """Returns the F1 of each label that occurs in `expected` or `predicted`."""
    true_positives = Counter(first for first, second in zip(expected, predicted, strict=True) if first == second)
    return {label: 2 * true_positives[label] / count for label, count in Counter([*expected, *predicted]).items()}


def compute_pearson(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Pearson's correlation, or 0 if either array is constant."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def is_entity_tag(tag: str) -> bool:
    """Whether `tag` has a prefix of the BIO, BIOES or BILOU scheme."""
    return tag[0] in "BIESMLU" and tag[1:2] in ("-", "_", "")


def extract_entities(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """Returns (start, stop, type) for each entity in `tags`. As in conlleval, an I after an O starts an entity."""
    spans: list[tuple[int, int, str]] = []
    is_open = False
    for index, tag in enumerate(tags):
        if is_entity_tag(tag) and is_open and tag[0] in "IMEL" and spans[-1][2] == tag[2:]:
            spans[-1] = (spans[-1][0], index + 1, tag[2:])
        elif is_entity_tag(tag):
            spans.append((index, index + 1, tag[2:]))
        is_open = is_entity_tag(tag) and tag[0] in "BIM"
    return set(spans)


def compute_entity_f1(expected: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> float:
    """Returns the micro-averaged F1 of exactly matching entities."""
    pairs = list(zip(map(extract_entities, expected), map(extract_entities, predicted), strict=True))
    match_count = sum(len(first & second) for first, second in pairs)
    return 2 * match_count / max(1, sum(len(first) + len(second) for first, second in pairs))
