import random
import statistics

import numpy as np
import pytest

from corpusmill.corpus.quality.metrics import compute_spearman
from corpusmill.trainer.finetuning.metrics import (
    compute_entity_f1,
    compute_f1_by_label,
    compute_pearson,
    extract_entities,
)


def test_correlations_match_definitions_with_ties():
    draw = random.Random(0)
    first = np.array(draw.choices(range(6), k=50))
    second = first + draw.choices(range(4), k=50)
    assert compute_pearson(first, second) == pytest.approx(statistics.correlation(first.tolist(), second.tolist()))
    ranks = [[sum(values < one) + sum(values == one) / 2 for one in values] for values in (first, second)]
    assert compute_spearman(first, second) == pytest.approx(statistics.correlation(*ranks))
    assert compute_pearson(first, second * 0) == 0


def test_f1_is_harmonic_mean_of_precision_and_recall():
    assert compute_f1_by_label("aaab", "abbc") == {"a": 2 / (1 / 1 + 3 / 1), "b": 0, "c": 0}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-X I-X B-X O I-X I-Y", {(0, 2, "X"), (2, 3, "X"), (4, 5, "X"), (5, 6, "Y")}),
        ("B-X M-X E-X S-X I-X", {(0, 3, "X"), (3, 4, "X"), (4, 5, "X")}),
        ("B I O U-a-b", {(0, 2, ""), (3, 4, "a-b")}),
    ],
)
def test_entities_are_found_in_each_scheme(tags, expected):
    assert extract_entities(tags.split()) == expected


def test_entity_counts_only_if_span_matches_exactly():
    assert compute_entity_f1([["B-X", "I-X", "O"], ["B-Y"]], [["B-X", "O", "O"], ["B-Y"]]) == 0.5
