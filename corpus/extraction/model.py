"""The block classifier: two stages of gradient-boosted trees. The second uses the first's scores as context."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from corpusmill.corpus.extraction.blocks import ParsedPage
from corpusmill.corpus.extraction.context import append_context_features
from corpusmill.corpus.extraction.features import BlockStatistics, compute_block_features, compute_prior_scores
from corpusmill.corpus.extraction.lexicon import TOKEN_ID_COUNT

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
MIN_FIRST_SCORE = 0.04  # over half of all blocks score less, and skip the second stage


class Forest(NamedTuple):
    """Complete binary trees, one in each row. The children of node i are 2i and 2i + 1; node 0 is unused."""

    features: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Returns the predicted probability for each feature row."""
        return _evaluate_trees(rows, *self)


@dataclass(frozen=True)
class BlockClassifier:
    """The lexicons and the two forests that score blocks."""

    word_weights: np.ndarray
    class_weights: np.ndarray
    first: Forest
    second: Forest

    def score_blocks(self, page: ParsedPage, statistics: BlockStatistics) -> np.ndarray:
        """Returns the probability that each block is main text."""
        rows = compute_first_stage_features(page, statistics, self.word_weights, self.class_weights)
        scores = self.first.predict(rows)
        undecided, rows = compute_second_stage_features(page, statistics, rows, scores)
        scores[undecided] = self.second.predict(rows)
        return scores

    def save(self, path: Path) -> None:
        """Writes the classifier to `path` as plain arrays."""
        arrays: dict[str, Any] = {}
        for name, weights in [("word", self.word_weights), ("class", self.class_weights)]:
            ids = np.flatnonzero(weights).astype(np.int32)
            arrays |= {f"{name}_ids": ids, f"{name}_weights": weights[ids]}
        for name, forest in [("first", self.first), ("second", self.second)]:
            arrays |= {f"{name}_{field}": array for field, array in forest._asdict().items()}
        np.savez_compressed(path, allow_pickle=False, **arrays)


@cache
def load_classifier(path: Path = WEIGHTS_PATH) -> BlockClassifier:
    """Loads the classifier at `path`, once in each process."""
    with np.load(path, allow_pickle=False) as arrays:
        word_weights, class_weights = np.zeros(TOKEN_ID_COUNT, np.int8), np.zeros(TOKEN_ID_COUNT, np.int8)
        word_weights[arrays["word_ids"]], class_weights[arrays["class_ids"]] = (
            arrays["word_weights"],
            arrays["class_weights"],
        )
        first, second = (Forest(*(arrays[f"{name}_{part}"] for part in Forest._fields)) for name in ("first", "second"))
    return BlockClassifier(word_weights, class_weights, first, second)


def compute_first_stage_features(
    page: ParsedPage, statistics: BlockStatistics, word_weights: np.ndarray, class_weights: np.ndarray
) -> np.ndarray:
    """Returns the first stage's feature matrix: local features, and context features from the prior scores."""
    rows, scores = (
        compute_block_features(page, statistics, word_weights, class_weights),
        compute_prior_scores(page, statistics),
    )
    return append_context_features(page.elements, page.blocks, statistics, scores, rows, np.arange(len(rows)))


def compute_second_stage_features(
    page: ParsedPage, statistics: BlockStatistics, rows: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of the blocks that reach the second stage, and their feature matrix."""
    [undecided] = (scores >= MIN_FIRST_SCORE).nonzero()
    return undecided, append_context_features(page.elements, page.blocks, statistics, scores, rows, undecided)


@njit(cache=True)
def _evaluate_trees(rows: np.ndarray, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    tree_count, width = leaves.shape
    scores, nodes = np.empty(len(rows), np.float32), np.empty(tree_count, np.uint8)
    for row_index in range(len(rows)):
        row, level_width = rows[row_index], 1
        nodes.fill(1)
        # All trees take one step together: no branch to mispredict, and no step waits for the one before.
        while level_width < width:
            for tree in range(tree_count):
                node = nodes[tree]
                nodes[tree] = 2 * node + (row[features[tree, node]] > thresholds[tree, node])
            level_width *= 2
        total = 0.0
        for tree in range(tree_count):
            total += leaves[tree, np.uint8(nodes[tree] - width)]
        scores[row_index] = 1 / (1 + np.exp(-total))
    return scores
