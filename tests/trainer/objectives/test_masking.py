"""What the masked objectives put in their rows, checked against the corpus itself."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from corpusmill.corpus.annotations.stored import IN_PHRASE, SENTENCE, WORD
from corpusmill.corpus.errors import UserError
from corpusmill.trainer.data.sequences import IN_MENTION, SPECIAL
from corpusmill.trainer.dataset import IGNORED
from corpusmill.trainer.families import albert, spanbert
from corpusmill.trainer.objectives import masking
from support.families import build_micro_job
from support.rows import (
    MASKED_FAMILIES,
    build_examples,
    read_documents,
    restore_tokens,
    split_segments,
    to_search_string,
)

pytestmark = pytest.mark.usefixtures("few_measured_rows")


@cache
def build_long_examples(name, corpus):
    job = build_micro_job(name, corpus, model={"length": 256}, steps=200)
    return job, build_examples(job, 200)


def find_targets(row):
    return np.isin(np.arange(len(row.text)), row["target_positions"][row["targets"] != IGNORED])


@pytest.mark.parametrize("name", MASKED_FAMILIES)
def test_masking_selects_15_percent_and_corrupts_80_10_10(name, annotated):
    job, rows = build_long_examples(name, annotated)
    ids, counts = job.corpus.vocabulary.special_ids, Counter()
    for row in rows:
        is_target, inputs = find_targets(row), row["inputs"][row["attention_mask"]]
        assert is_target.sum() == (row["targets"] != IGNORED).sum()
        assert np.array_equal(restore_tokens(row), row.text.tokens)
        assert (row["inputs"][~row["attention_mask"]] == ids["pad"]).all()
        assert not np.isin(row["targets"], list(ids.values())).any()
        masked, kept = inputs[is_target] == ids["mask"], inputs[is_target] == row.text.tokens[is_target]
        assert not np.isin(inputs[is_target][~masked], list(ids.values())).any()
        counts.update(tokens=len(inputs), chosen=is_target.sum(), masked=masked.sum(), kept=kept.sum())
    assert counts["chosen"] / counts["tokens"] == pytest.approx(0.15, abs=0.004)
    fractions = counts["masked"] / counts["chosen"], counts["kept"] / counts["chosen"]
    assert fractions == pytest.approx((0.8, 0.1), abs=0.04 if name == "spanbert" else 0.02)


@pytest.mark.parametrize(
    ("name", "changes", "joining"),
    [("bert-wwm", {}, 0), ("albert", {}, 0), ("spanbert", {}, 0), ("ernie", {"unit_rate": 1}, IN_PHRASE | IN_MENTION)],
)
def test_word_masking_never_splits_word_or_phrase(name, changes, joining, annotated):
    job, joined = build_micro_job(name, annotated, model={"length": 128}, **changes), Counter()
    for row in build_examples(job, 200):
        flags, is_target = row.text.flags, find_targets(row)
        continues_word = ((flags[1:] & WORD == 0) | (flags[1:] & joining > 0)) & (flags[:-1] & SPECIAL == 0)
        assert not (continues_word & is_target[1:] & ~is_target[:-1]).any()
        assert (continues_word & ~is_target[1:] & is_target[:-1]).sum() <= (
            name == "spanbert"
        )  # which cuts its last span
        joined.update(row.text.languages[1:][continues_word & is_target[1:]].tolist())
    languages = job.corpus.annotations.summary.languages
    assert min(joined[languages.index("en")], joined[languages.index("zh")]) > 20


@pytest.mark.parametrize(
    ("name", "selector", "weights"),
    [("albert", albert.NGRAMS, [6, 3, 2]), ("spanbert", spanbert.SPANS, [0.2 * 0.8**k for k in range(10)])],
)
def test_ngram_lengths_match_published_distribution(name, selector, weights, annotated):
    rng, lengths, published = np.random.default_rng(0), [], np.array(weights) / sum(weights)
    for row in build_long_examples(name, annotated)[1]:
        edges = masking.find_word_boundaries(row.text)
        if len(edges) > 80:
            lengths += np.diff(edges.searchsorted(list(selector(row.text, rng)))).ravel().tolist()
    assert np.bincount(lengths)[1:] / len(lengths) == pytest.approx(published, abs=0.02)
    assert np.mean(lengths) == pytest.approx(3.8 if name == "spanbert" else 18 / 11, rel=0.04)


def test_spanbert_corrupts_span_as_unit_between_unmasked_boundaries(annotated):
    job, rows = build_long_examples("spanbert", annotated)
    for row in rows:
        is_target, is_mask = find_targets(row), row["inputs"] == job.corpus.vocabulary.special_ids["mask"]
        for index, position in enumerate(np.flatnonzero(is_target)):
            before, after = row["before"][index], row["after"][index]
            assert is_target[before : after + 1].tolist() == [False, *[True] * (after - before - 1), False]
            assert before < position < after
            assert is_mask[position] == is_mask[before + 1]
            offset = position - before - 1
            assert row["boundary_targets"][index] == (row.text.tokens[position] if offset < 15 else IGNORED)
            assert row["offsets"][index] == min(offset, 14)


@pytest.mark.parametrize("name", ["bert", "albert"])
def test_pair_labels_match_corpus_text(name, annotated):
    job, rows = build_long_examples(name, annotated)
    documents, labels = read_documents(job), Counter()
    for row in (row for row in rows if row["pair"] != IGNORED):
        first, second = (to_search_string(segment.tokens) for segment in split_segments(row))
        labels[int(row["pair"])] += 1
        if min(len(first), len(second)) > 3:
            assert any(first + second in document for document in documents) == (row["pair"] == 0)
        if name == "albert" and row["pair"] == 1:
            assert any(second + first in document for document in documents)
    assert labels[1] / len(rows) == pytest.approx(0.5, abs=0.1)
    assert labels[0] / len(rows) == pytest.approx(0.5, abs=0.1)


def test_negative_segment_starts_sentence_as_often_as_positive(annotated):
    rows = build_examples(build_micro_job("bert", annotated, model={"length": 48}, weights={"pairs": 0}), 600)
    starts = [
        np.mean([split_segments(row)[1].flags[0] & SENTENCE > 0 for row in rows if row["pair"] == label])
        for label in (0, 1)
    ]
    assert starts[0] == pytest.approx(starts[1], abs=0.1)


def test_chunks_reach_end_of_long_document(annotated):
    job = build_micro_job("spanbert", annotated, weights={"pairs": 0})
    passages = [job.reader.get_sample(step, 0).select_chunk(200) for step in range(200)]
    assert sum(start > 0 and start + 200 >= len(document) for document, start in passages) > 10


def test_masks_are_deterministic_per_step_and_differ_between_epochs(annotated):
    plans = [build_micro_job("roberta", annotated, model={"length": 64}, weights={"english": 0}) for _ in range(2)]
    rows, masks = build_examples(plans[0], 200), {}
    assert all(
        np.array_equal(a["inputs"], b["inputs"]) for a, b in zip(rows, build_examples(plans[1], 20), strict=False)
    )
    for row in rows:
        masks.setdefault(row.text.tokens.tobytes(), []).append(row["target_positions"].tobytes())
    assert len(masks) < len(rows)
    assert all(len(set(actual)) == len(actual) for actual in masks.values())


def test_entity_links_are_5_percent_replaced_and_15_percent_removed(annotated):
    job, rows = build_long_examples("ernie-thu", annotated)
    rng, counts = np.random.default_rng(0), Counter()
    for text in [row.text for row in rows if (row.text.entities >= 0).any()] * 20:
        example, linked = job.objective.apply_masking(text, rng), np.flatnonzero(text.entities >= 0)
        assert np.array_equal(np.flatnonzero(example["entity_targets"] != IGNORED), linked)
        assert np.array_equal(example["candidates"][example["entity_targets"][linked]], text.entities[linked])
        assert (np.delete(example["entities"], linked) == -1).all()
        displayed = example["entities"][linked]
        counts.update(
            links=len(linked), removed=(displayed == -1).sum(), kept=(displayed == text.entities[linked]).sum()
        )
    assert counts["links"] > 1000
    assert counts["removed"] / counts["links"] == pytest.approx(0.15, abs=0.025)
    assert counts["kept"] / counts["links"] == pytest.approx(0.8 + 0.05 / 6, abs=0.025)  # one draw in six is the same


@pytest.mark.parametrize("length", [24, 256])
def test_tlm_restarts_positions_at_second_language(length, annotated):
    job = build_micro_job("xlm", annotated, model={"objective": "tlm", "length": length}, weights={"english": 0})
    languages, masked_sides = job.corpus.annotations.summary.languages, Counter()
    for row in build_examples(job, 30):
        first, last, second, end = np.flatnonzero(row.text.tokens == job.corpus.vocabulary.special_ids["eos"])
        assert (first, second, end) == (0, last + 1, len(row.text) - 1)
        assert row["positions"][row["attention_mask"]].tolist() == [*range(second), *range(end + 1 - second)]
        assert [languages[n] for n in row["languages"][row["attention_mask"]]] == ["en"] * second + ["zh"] * (
            end - last
        )
        masked_sides.update((np.flatnonzero(find_targets(row)) > last).tolist())
    assert min(masked_sides[False], masked_sides[True]) > 10


def test_tlm_rejects_parallel_source_without_weight(annotated):
    with pytest.raises(UserError, match="give pairs a weight"):
        build_examples(build_micro_job("xlm", annotated, model={"objective": "tlm"}, weights={"pairs": 0}), 1)
