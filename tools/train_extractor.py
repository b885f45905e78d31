"""Trains the main-text model and writes its weights. Needs lightgbm.

python tools/train_extractor.py [--data DIRECTORY] [--output PATH]
"""

import argparse
import re
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import lightgbm
import numpy as np
from labelled_pages import (
    NGRAM_SIZE,
    LabelledPage,
    build_ngrams,
    load_pages,
    normalize_whitespace,
    split_tokens,
)

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.blocks import (
    ELEMENT,
    END_BLOCK,
    FIRST_BLOCK,
    FLAGS,
    TAG,
    TEXT_END,
    ParsedPage,
    parse_page,
)
from corpusmill.corpus.extraction.features import BlockStatistics, compute_block_statistics
from corpusmill.corpus.extraction.lexicon import TOKEN_ID_COUNT
from corpusmill.corpus.extraction.model import (
    WEIGHTS_PATH,
    BlockClassifier,
    Forest,
    compute_first_stage_features,
    compute_second_stage_features,
)

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
from data_option import add_data_option

MIN_SITES = 8  # a word or class name counts only if this many sites use it, so none can identify a site
LEXICON_FOLDS = 5
ROWS_PER_PAGE = 60
FIRST_STAGE = {"trees": 30, "depth": 5, "rate": 0.3}  # for each half of the sites
SECOND_STAGE = {"trees": 150, "depth": 6, "rate": 0.12}
BOOSTING = {
    "objective": "cross_entropy",
    "feature_fraction": 0.25,
    "extra_trees": True,
    "min_data_in_leaf": 100,
    "lambda_l2": 50,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
# Sample weight by collection: lower for sparse labels, higher for news and for small collections.
PAGE_WEIGHTS = {"trafilatura": 0.5, "magic-html": 3.0, "zh-content": 2.0, "fundus": 3.0}
_INLINE_MARKERS = re.compile("[\x01-\x08]")


@dataclass(frozen=True)
class TrainingPage:
    """A parsed page with a target and a sample weight for each block."""

    source: LabelledPage
    page: ParsedPage
    statistics: BlockStatistics
    targets: np.ndarray  # the fraction of each block that is main text
    weights: np.ndarray  # sample weights; 0 where the target is unknown


def make_example(source: LabelledPage) -> TrainingPage:
    """Parses `source` and labels its blocks."""
    page = parse_page(source.html)
    statistics = compute_block_statistics(page)
    bounds = [0, *page.blocks[:, TEXT_END].tolist()]
    texts = [_INLINE_MARKERS.sub("", page.get_text(start, end)) for start, end in pairwise(bounds)]
    if source.gold:
        targets, weights = label_by_gold(texts, source.gold)
    else:
        targets, weights = label_by_snippets(texts, source, page, statistics)
    if source.page_type in (None, "article"):  # the collections disagree on captions, and most leave them out
        targets[find_captions(page)] = 0
    return TrainingPage(source, page, statistics, targets, weights * PAGE_WEIGHTS.get(source.collection, 1.0))


def find_captions(page: ParsedPage) -> np.ndarray:
    """Returns a mask of the blocks that are figure captions."""
    traits = page.elements[page.blocks[:, ELEMENT], FLAGS]
    return traits & (tags.FIGURE | tags.TABLE_PART | tags.PREFORMATTED | tags.QUOTE) == tags.FIGURE


def label_by_gold(texts: list[str], gold: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns block targets and weights. A word is main text if it is in an n-gram of `gold`."""
    block_words, gold_words = [split_tokens(text) for text in texts], split_tokens(gold)
    sizes, expected = np.array([len(words) for words in block_words], int), set(build_ngrams(gold_words))
    stream = [word for words in block_words for word in words]
    if len(stream) < NGRAM_SIZE:
        return np.zeros(len(texts)), np.zeros(len(texts))
    covered = np.convolve([gram in expected for gram in build_ngrams(stream)], np.ones(NGRAM_SIZE)) > 0
    prefix_sums, ends = np.concatenate([[0], covered.cumsum()]), sizes.cumsum()
    targets = (prefix_sums[ends] - prefix_sums[ends - sizes]) / np.maximum(sizes, 1)
    targets = np.clip((targets - 0.3) / 0.5, 0, 1)  # a few common n-grams occur in any text
    weights = np.minimum((sizes + 3) / max(len(gold_words), 100), 0.2) * (sizes > 0)
    is_on_page = len(expected & set(build_ngrams(stream))) > 0.6 * len(expected)
    return targets, weights * is_on_page


def label_by_snippets(
    texts: list[str], source: LabelledPage, page: ParsedPage, statistics: BlockStatistics
) -> tuple[np.ndarray, np.ndarray]:
    """Returns targets and weights for blocks with a snippet, similar blocks between them, and distant blocks."""
    texts = [normalize_whitespace(text) for text in texts]
    expected, forbidden = (
        np.array([any(normalize_whitespace(snippet) in text for snippet in snippets) for text in texts], bool)
        for snippets in (source.must_have, source.must_not_have)
    )
    copy_counts = np.bincount(statistics.first_occurrences, minlength=len(texts))[statistics.first_occurrences]
    anchors = np.flatnonzero(expected & (copy_counts == 1))
    if len(anchors) < 2:
        return np.zeros(len(texts)), np.zeros(len(texts))
    indices, firsts, ends = np.arange(len(texts)), page.elements[:, FIRST_BLOCK], page.elements[:, END_BLOCK]
    common_ancestor = np.flatnonzero((firsts <= anchors[0]) & (ends > anchors[-1]))[-1]
    between = (indices >= anchors[0]) & (indices <= anchors[-1])
    is_similar = between & np.isin(statistics.groups, statistics.groups[anchors]) & ~forbidden
    outside = (indices < firsts[common_ancestor] - 4) | (indices >= ends[common_ancestor])
    outside &= ~np.isin(statistics.groups, statistics.groups[anchors]) & ~expected
    cost = np.minimum((statistics.lengths + 15) / max(statistics.lengths[between].sum(), 1000), 0.2)
    is_known = is_similar | outside | find_captions(page)
    has_snippet = (expected & (copy_counts == 1)) ^ forbidden
    return (is_similar & ~forbidden).astype(float), np.where(has_snippet, np.maximum(cost, 0.06), cost * is_known)


def collect_word_votes(example: TrainingPage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each word id on the page, its block's target, and a weight that is greater in a short block."""
    sizes = np.diff(example.statistics.word_ends, prepend=0)
    weights = (example.weights > 0) / np.sqrt(np.maximum(sizes, 1))
    return example.statistics.words, example.targets.repeat(sizes), weights.repeat(sizes)


def collect_class_votes(example: TrainingPage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each class token on the page, the fraction of main text in its element, and a weight."""
    elements, markup = example.page.elements, example.page.markup
    totals = np.zeros((2, len(markup.tag_ids)))
    for total, values in zip(totals, (example.weights * example.targets, example.weights), strict=True):
        prefix_sums = np.concatenate([[0], values.cumsum()])
        total[elements[:, TAG]] = prefix_sums[elements[:, END_BLOCK]] - prefix_sums[elements[:, FIRST_BLOCK]]
    sizes = np.diff(markup.class_token_ends, prepend=0)
    fractions, weights = totals[0] / np.maximum(totals[1], 1e-9), np.minimum(np.sqrt(20 * totals[1]), 1)
    return markup.class_tokens, fractions.repeat(sizes), weights.repeat(sizes)


def count_votes(examples: list[TrainingPage], collect_votes) -> np.ndarray:
    """Returns the positive votes, total votes and site count of each token id. A site has at most one vote."""
    by_site: dict[str, list] = {}
    for example in examples:
        by_site.setdefault(example.source.site, []).append(collect_votes(example))
    totals = np.zeros((3, TOKEN_ID_COUNT), np.float32)
    for site_votes in by_site.values():
        ids, targets, weights = map(np.concatenate, zip(*site_votes, strict=True))
        ids, inverse = np.unique(ids, return_inverse=True)
        votes = np.bincount(inverse, weights, len(ids))
        scale = 1 / np.maximum(votes, 1)
        totals[:, ids] += [np.bincount(inverse, weights * targets, len(ids)) * scale, votes * scale, votes > 0]
    return totals


def build_lexicon(totals: np.ndarray) -> np.ndarray:
    """Returns each token's smoothed log-odds relative to the mean, in units of 1/16."""
    ids = np.flatnonzero(totals[2] >= MIN_SITES)
    kept, votes = totals[:2, ids]
    mean = kept.sum() / votes.sum()
    fraction = (kept + 4 * mean) / (votes + 4)
    weights = np.zeros(TOKEN_ID_COUNT, np.int8)
    weights[ids] = np.clip(np.round(16 * np.log(fraction / (1 - fraction) * (1 - mean) / mean)), -127, 127)
    return weights


def fit_forest(rows: list, targets: list, weights: list, trees: int, depth: int, rate: float) -> Forest:
    """Fits a forest to per-page arrays. Low-weight blocks are subsampled to shorten training."""
    rng, sample = np.random.default_rng(0), []
    for page_rows, page_targets, page_weights in zip(rows, targets, weights, strict=True):
        probabilities = np.minimum(page_weights * ROWS_PER_PAGE, 1)
        selected = rng.random(len(probabilities)) < probabilities
        sample.append(
            (
                page_rows[selected],
                page_targets[selected],
                ROWS_PER_PAGE * page_weights[selected] / probabilities[selected],
            )
        )
    x, y, weight = map(np.concatenate, zip(*sample, strict=True))
    settings = BOOSTING | {"max_depth": depth, "num_leaves": 2**depth, "learning_rate": rate}
    return to_forest(lightgbm.train(settings, lightgbm.Dataset(x, y, weight=weight), trees), depth)


def to_forest(booster: lightgbm.Booster, depth: int) -> Forest:
    """Pads each tree to full depth by repeating its shallow leaves."""
    roots, width = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]], 2**depth
    forest = Forest(*(np.zeros((len(roots), width), dtype) for dtype in (np.uint8, np.float32, np.float32)))
    for tree, root in enumerate(roots):
        nodes = [None, root]
        for node_index in range(1, width):
            node = nodes[node_index]
            forest.features[tree, node_index] = node.get("split_feature", 0)
            forest.thresholds[tree, node_index] = np.clip(node.get("threshold", 0), -1e30, 1e30)
            nodes += [node.get("left_child", node), node.get("right_child", node)]
        forest.leaves[tree] = [node["leaf_value"] for node in nodes[width:]]
    return forest


def train_classifier(examples: list[TrainingPage]) -> BlockClassifier:
    """Trains the classifier. Each stage's inputs are computed out of fold by site, as they are for unseen pages."""
    examples = [example for example in examples if example.weights.any()]
    folds = [
        [e for e in examples if e.source.assign_fold(LEXICON_FOLDS, "lexicon") == fold] for fold in range(LEXICON_FOLDS)
    ]
    words, class_votes = (
        [count_votes(fold, collect_votes) for fold in folds]
        for collect_votes in (collect_word_votes, collect_class_votes)
    )
    all_word_votes, all_class_votes = sum(words), sum(class_votes)
    examples, rows = [example for fold in folds for example in fold], []
    for fold, fold_word_votes, fold_class_votes in zip(folds, words, class_votes, strict=True):
        weights = build_lexicon(all_word_votes - fold_word_votes), build_lexicon(all_class_votes - fold_class_votes)
        rows += [compute_first_stage_features(example.page, example.statistics, *weights) for example in fold]

    half_indices, halves = [example.source.assign_fold(2, "round") for example in examples], []
    for half in range(2):
        selected = [
            (r, e.targets, e.weights)
            for e, r, half_index in zip(examples, rows, half_indices, strict=True)
            if half_index == half
        ]
        halves.append(fit_forest(*zip(*selected, strict=True), **FIRST_STAGE))
    first = Forest(*map(np.concatenate, zip(*halves, strict=True)))

    selected = []
    for example, page_rows, half_index in zip(examples, rows, half_indices, strict=True):
        scores = halves[1 - half_index].predict(page_rows)
        undecided, page_rows = compute_second_stage_features(example.page, example.statistics, page_rows, scores)
        selected.append((page_rows, example.targets[undecided], example.weights[undecided]))
    second = fit_forest(*zip(*selected, strict=True), **SECOND_STAGE)
    return BlockClassifier(
        build_lexicon(all_word_votes), build_lexicon(all_class_votes), first._replace(leaves=first.leaves / 2), second
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH, help="default: the shipped weights")
    args = parser.parse_args()
    train_classifier([make_example(source) for source in load_pages(args.data)]).save(args.output)
    print(f"Wrote {args.output}: {args.output.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
