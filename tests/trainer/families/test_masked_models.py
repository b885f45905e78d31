"""Invariants of the bidirectional families, for the parts that no other implementation can check."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from corpusmill.trainer.dataset import IGNORED
from corpusmill.trainer.nn.transe import train_transe
from support.families import build_micro_job, build_micro_settings, build_random_model
from support.rows import MASKED_FAMILIES, build_examples

pytestmark = pytest.mark.usefixtures("few_measured_rows")

ROWS = range(5)


def build_job_and_model(name, corpus, **changes):
    job = build_micro_job(name, corpus, **changes)
    return job, build_random_model(name, job.settings.model, job.corpus.vocabulary.size)


def stack_examples(*rows):
    return {name: torch.from_numpy(np.stack([row[name] for row in rows])) for name in rows[0]}


@pytest.mark.parametrize(
    ("name", "model"),
    [*((name, {}) for name in MASKED_FAMILIES), ("xlm", {"objective": "tlm"})],
    ids=lambda value: str(value),
)
def test_masked_token_affects_only_its_label(name, model, annotated):
    job, model_module = build_job_and_model(name, annotated, model=model, steps=28)
    objective, masked, changed = job.objective, job.objective.apply_masking, 0
    for step, row in enumerate(build_examples(job, 28)):
        hidden = row["inputs"][row["attention_mask"]] == job.corpus.vocabulary.special_ids["mask"]
        other = replace(row.text, tokens=np.where(hidden, 99, row.text.tokens))
        with patch.object(objective, "apply_masking", lambda _, rng, other=other: masked(other, rng)):
            [again] = build_examples(job, 1, step)
        assert {key for key in row if not np.array_equal(row[key], again[key])} <= {"targets", "boundary_targets"}
        assert torch.equal(
            *(objective.compute_hidden_states(model_module, stack_examples(item)) for item in (row, again))
        )
        changed += not np.array_equal(row["targets"], again["targets"])
    assert changed > 20


def test_causal_xlm_state_depends_on_no_later_token(annotated):
    job, model = build_job_and_model("xlm", annotated, model={"objective": "clm"})
    batch = job.objective.build_batch(job.reader, 0, ROWS)
    assert torch.equal(batch["inputs"][:, 1:], batch["targets"][:, :-1])
    later = {name: batch[name].index_fill(1, torch.arange(10, 24), 1) for name in ("inputs", "languages")}
    before, after = (job.objective.compute_hidden_states(model, item) for item in (batch, batch | later))
    torch.testing.assert_close(before[:, :10], after[:, :10])
    assert not torch.allclose(before[:, 10], after[:, 10])


@pytest.mark.parametrize("name", MASKED_FAMILIES)
def test_padding_does_not_affect_hidden_states(name, annotated):
    job, model = build_job_and_model(name, annotated, model={"length": 64})
    batch = job.objective.build_batch(job.reader, 0, ROWS)
    attention_mask = batch["attention_mask"] = batch["attention_mask"] & (torch.arange(64) < 60)
    if "entities" in batch:
        batch["entities"][~attention_mask] = -1
    other = batch | {"inputs": batch["inputs"].masked_fill(~attention_mask, 99)}
    torch.testing.assert_close(
        job.objective.compute_hidden_states(model, batch)[attention_mask],
        job.objective.compute_hidden_states(model, other)[attention_mask],
    )


@pytest.mark.parametrize("name", MASKED_FAMILIES)
def test_batch_without_targets_has_zero_loss_and_finite_gradients(name, annotated):
    job, model = build_job_and_model(name, annotated)
    batch = job.objective.build_batch(job.reader, 0, ROWS)
    nothing = dict.fromkeys(job.objective.terms.values(), IGNORED) | {"entities": -1, "candidates": -1, "ngrams": 0}
    batch |= {key: torch.full_like(batch[key], value) for key, value in nothing.items() if key in batch}
    loss = sum(job.objective.compute_losses(model, batch).values())
    loss.backward()
    assert loss == 0
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_span_boundary_loss_depends_only_on_boundary_states(annotated):
    job, model = build_job_and_model("spanbert", annotated)
    batch, states = job.objective.build_batch(job.reader, 0, [0]), torch.randn(1, 24, 16, requires_grad=True)
    batch["boundary_targets"][0, 1:] = IGNORED
    job.objective.compute_head_losses(model, states, batch)["boundary"].backward()
    assert states.grad[0].any(1).nonzero().ravel().tolist() == [batch["before"][0, 0], batch["after"][0, 0]]


def build_equivalent_bert(model, weights):
    bert = build_random_model("bert", model.config, model.embedding.num_embeddings)
    assert bert.load_state_dict(weights, strict=False).missing_keys == []
    return lambda batch: bert(batch["inputs"], attention_mask=batch["attention_mask"], extra_ids=batch)


def test_zen_is_bert_without_ngrams_and_ignores_their_order(annotated):
    job, model = build_job_and_model("zen", annotated)
    batch, bert = job.objective.build_batch(job.reader, 0, ROWS), build_equivalent_bert(model, model.state_dict())
    torch.testing.assert_close(model(batch | {"ngrams": 0 * batch["ngrams"]}), bert(batch))
    assert not torch.allclose(model(batch), bert(batch), atol=0.01)
    shuffled = batch["ngrams"].flip(1)  # which moves the padding to the front
    torch.testing.assert_close(model(batch | {"ngrams": shuffled}), model(batch), rtol=1e-4, atol=1e-4)


def test_zen_finds_exactly_ngrams_of_corrupted_sequence(annotated):
    job = build_micro_job("zen", annotated, model={"row_ngrams": 150})
    lexicon = [ngram[ngram >= 0].tolist() for ngram in job.corpus.annotations.ngrams()[: job.settings.model.lexicon]]
    for row in build_examples(job, 3):
        ids = row["inputs"].tolist()
        expected = [
            [index, start, start + len(ngram)]
            for index, ngram in enumerate(lexicon, 1)
            for start in range(len(ids))
            if ids[start : start + len(ngram)] == ngram
        ]
        assert sorted(actual for actual in row["ngrams"].tolist() if actual[0]) == expected


def test_ernie_thu_equals_bert_without_entity_input(annotated):
    job, model = build_job_and_model("ernie-thu", annotated, model={"layers": 4})
    batch, weights = job.objective.build_batch(job.reader, 0, ROWS), model.state_dict()
    batch["entities"][:, 3:6] = torch.tensor([0, -1, 4])
    for layer, fusion in enumerate(model.fusions, 1):
        parts = {"inner.input": fusion.inputs[0], "inner.output": fusion.outputs[0], "norm": fusion.norms[0]}
        for name, part in parts.items():
            weights |= part.state_dict(prefix=f"stack.feed_forward.{layer}.{name}.")
    bert = build_equivalent_bert(model, weights)
    assert not torch.allclose(model(batch), bert(batch), atol=0.01)
    for fusion in model.fusions:
        for parameter in fusion.inputs[1].parameters():
            torch.nn.init.zeros_(parameter)
    torch.testing.assert_close(model(batch), bert(batch))


def test_transe_learns_planted_triples():
    """Ten countries of five cities each, and a ring of borders."""
    cities = [(10 + city, 0, city // 5) for city in range(50)]
    triples = np.array([*cities, *((country, 1, (country + 1) % 10) for country in range(10))])
    vectors = train_transe(triples, 60, 100, seed=0)
    assert torch.equal(vectors, train_transe(triples, 60, 100, seed=0))
    torch.testing.assert_close(vectors.norm(dim=1), torch.ones(60))
    heads, tails = vectors[10:], vectors[torch.arange(50) // 5]
    nearest = torch.cdist(heads + (tails - heads).mean(0), vectors[:10]).argmin(1)
    assert nearest.tolist() == [city // 5 for city in range(50)]


@pytest.mark.parametrize(
    ("sharing", "per_layer"),
    [
        ("all", 0),
        ("attention", 8 * 16**2 + 7 * 16),
        ("feed_forward", 4 * 16**2 + 6 * 16),
        ("none", 12 * 16**2 + 13 * 16),
    ],
)
def test_albert_shares_selected_sublayers_and_runs_every_layer(sharing, per_layer):
    shapes = [build_micro_settings("albert", model={"layers": layers, "sharing": sharing}).model for layers in (1, 3)]
    shallow, deep = (build_random_model("albert", shape, 50) for shape in shapes)
    assert deep.count_parameters() - shallow.count_parameters() == 2 * per_layer
    calls = []
    for sublayer in (*deep.stack.attention, *deep.stack.feed_forward):
        sublayer.register_forward_hook(lambda module, *_: calls.append(module))
    deep(torch.zeros(1, 4, dtype=torch.long))
    assert len(calls) == 6
    assert set(calls) == {*deep.stack.attention, *deep.stack.feed_forward}
