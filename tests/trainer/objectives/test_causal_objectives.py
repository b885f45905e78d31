"""The batches of the causal, permuted and recurrent families: their contents, and that no target leaks."""

from collections import Counter

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from torch.profiler import profile

from corpusmill.corpus.annotations.stored import WORD
from corpusmill.trainer.data.sequences import TokenSequence
from corpusmill.trainer.dataset import IGNORED
from corpusmill.trainer.objectives import MEMORY, TOKENS
from corpusmill.trainer.objectives.permutation import UNRANKED, propose_spread_ngrams
from corpusmill.trainer.objectives.words import SENTENCE_END, SENTENCE_START, UNKNOWN
from support.families import build_micro_job, build_random_model

pytestmark = pytest.mark.usefixtures("few_measured_rows")

ROWS, RUN = range(4), range(3, 6)  # the steps of the second run of windows


class ObjectiveHarness:
    """A random model on its objective's own batches."""

    def __init__(self, name, corpus, **changes):
        self.job = build_micro_job(name, corpus, **changes)
        self.objective, self.ids = self.job.objective, self.job.objective.special_ids
        self.model = build_random_model(name, self.job.settings.model, self.job.corpus.vocabulary.size)
        for module in self.model.modules():
            if isinstance(module, torch.nn.LayerNorm):
                torch.nn.init.ones_(module.weight)  # small gains would damp a leak

    def build_batch(self, step, rows=ROWS):
        return self.objective.build_batch(self.job.reader, step, rows)

    def iterate_run(self, rows):
        """Each step's batch, with the memory that the step before left."""
        memory = torch.randn(len(rows), *self.objective.get_memory_shape() or ())
        for step in RUN:
            batch = self.build_batch(step, rows) | {MEMORY: memory}
            yield batch
            memory = self.compute_losses(batch).get(MEMORY, memory)

    @torch.no_grad()
    def compute_losses(self, batch):
        return self.objective.compute_losses(self.model, batch)

    def has_dependency(self, batch, target, positions):
        """Whether the loss of one target of a one-row batch depends on the inputs at `places`."""
        targets, inputs = torch.full_like(batch["targets"], IGNORED), batch["inputs"].clone()
        targets[0][target] = batch["targets"][0][target]
        inputs[0][positions] = (inputs[0][positions] + 1) % 200
        before, after = (
            self.compute_losses(batch | {"targets": targets, "inputs": x}) for x in (batch["inputs"], inputs)
        )
        return not torch.isclose(before[TOKENS], after[TOKENS], rtol=self.tolerance, atol=0)

    @property
    def tolerance(self):
        """An expert's product rounds differently when it has another number of tokens."""
        return 2e-6 * (self.job.family.name == "gptsan")


@pytest.mark.parametrize("name", ["gpt1", "gpt2", "gpt3", "transformer-xl"])
def test_causal_target_depends_on_no_later_token(name, annotated):
    harness = ObjectiveHarness(name, annotated)
    for batch in harness.iterate_run([1]):
        assert torch.equal(batch["targets"][:, :-1], batch["inputs"][:, 1:])
        for position in (0, 1, 11, 22):
            assert harness.has_dependency(batch, position, position)
            assert not harness.has_dependency(batch, position, slice(position + 1, None))


@pytest.mark.parametrize("direction", [0, 1])
def test_elmo_target_depends_on_neither_later_words_nor_other_direction(direction, annotated):
    harness = ObjectiveHarness("elmo", annotated, model={"length": 8})
    for batch in harness.iterate_run([1]):
        for position in (batch["targets"][0, direction] != IGNORED).nonzero()[::2, 0].tolist():
            hidden = torch.ones(2, 8, dtype=torch.bool)
            hidden[direction, : position + 1] = False
            assert harness.has_dependency(batch, (direction, position), (direction, position))
            assert not harness.has_dependency(batch, (direction, position), hidden)
        inputs = batch["inputs"].clone()
        inputs[:, 1 - direction] = 0
        assert torch.equal(
            *(harness.compute_losses(item)[MEMORY][:, direction] for item in (batch, batch | {"inputs": inputs}))
        )


@pytest.mark.parametrize("row", [0, 1], ids=["forwards", "backwards"])
def test_xlnet_target_depends_only_on_context_and_lower_ranks(row, annotated):
    harness = ObjectiveHarness("xlnet", annotated, model={"length": 36})
    halves = torch.arange(36) // 18
    for batch in harness.iterate_run([row]):
        ranks = batch["factorization_ranks"][0]
        for index, position in enumerate(batch["target_positions"][0].tolist()):
            assert batch["targets"][0, index] == batch["inputs"][0, position]
            hidden = (halves > halves[position]) | ((halves == halves[position]) & (ranks >= ranks[position]))
            assert not harness.has_dependency(batch, index, hidden)
            for earlier in batch["target_positions"][0][~hidden[batch["target_positions"][0]]]:
                assert harness.has_dependency(batch, index, earlier)
        # The second half holds the next step's targets, so the memory must know nothing of it.
        changed = batch | {"inputs": batch["inputs"] * (halves == 0)}
        assert torch.equal(harness.compute_losses(changed)[MEMORY], harness.compute_losses(batch)[MEMORY])


@pytest.mark.parametrize("training", [False, True], ids=["validating", "training"])
@pytest.mark.parametrize("kind", ["hybrid", "lm", "mlm", "unshifted_mlm"])
def test_gptsan_target_depends_on_whole_prefix_and_no_later_token(kind, training, annotated):
    harness = ObjectiveHarness("gptsan", annotated, objective=kind, model={"length": 48}, weights={"pairs": 0})
    harness.model.train(training)
    for batch in harness.iterate_run([0]):
        prefix = int(batch["prefix_length"])
        scored = (batch["targets"][0] != IGNORED).nonzero()[:, 0].tolist()
        for position in {*scored[:4], *scored[-2:]}:
            last_seen = max(position, prefix - 1)
            assert harness.has_dependency(batch, position, last_seen)
            assert not harness.has_dependency(batch, position, slice(last_seen + 1, None))


@pytest.mark.parametrize("name", ["transformer-xl", "xlnet", "elmo"])
def test_memory_affects_loss_except_after_reset(name, annotated):
    harness = ObjectiveHarness(name, annotated)
    memories = torch.randn(2, len(ROWS), *harness.objective.get_memory_shape())
    batches = (harness.build_batch(step) for step in range(7))
    losses = [[harness.compute_losses(batch | {MEMORY: memory})[TOKENS] for memory in memories] for batch in batches]
    assert [step for step, pair in enumerate(losses) if torch.equal(*pair)] == [0, 3, 6]


@pytest.mark.parametrize("name", ["transformer-xl", "xlnet"])
def test_memory_holds_only_text_since_reset(name, annotated):
    harness = ObjectiveHarness(name, annotated)
    advance, scale = harness.job.mixture.length, 4 if name == "transformer-xl" else 1
    read = torch.empty(len(ROWS), 0, dtype=torch.long)
    for batch in harness.iterate_run(ROWS):
        expected = harness.model.embedding(read[:, -harness.job.settings.model.memory :]) * scale
        assert torch.equal(batch[MEMORY][:, 0][batch["memory_mask"]], expected.flatten(0, 1))
        read = torch.cat([read, batch["inputs"][:, :advance]], 1)


def test_transformer_xl_windows_are_consecutive(annotated):
    batches = list(ObjectiveHarness("transformer-xl", annotated).iterate_run(ROWS))
    inputs, targets = (torch.cat([batch[name] for batch in batches], 1) for name in ("inputs", "targets"))
    assert torch.equal(inputs[:, 1:], targets[:, :-1])


def read_run_tokens(job, steps, rows):
    return np.concatenate([job.mixture.batch(step, rows).tokens[:, :-1] for step in steps], 1)


def test_xlnet_first_halves_are_consecutive_and_reversed_in_odd_rows(annotated):
    harness = ObjectiveHarness("xlnet", annotated)
    expected = read_run_tokens(harness.job, RUN, range(40))
    expected[1::2] = expected[1::2, ::-1]
    batches = [harness.build_batch(step, range(40)) for step in RUN]
    assert torch.cat([batch["inputs"][:, :12] for batch in batches], 1).tolist() == expected.tolist()
    assert all(batch["backwards"].tolist() == [False, True] * 20 for batch in batches)


def test_xlnet_format_and_targets_match_paper(annotated):
    harness, count = ObjectiveHarness("xlnet", annotated, model={"length": 512}, weights={"pairs": 0}), 120
    batch, next_inputs = harness.build_batch(0, range(count)), harness.build_batch(1, range(count))["inputs"].tolist()
    sep, cls, eos = (harness.ids[role] for role in ("sep", "cls", "eos"))
    assert (batch["target_positions"] < 256).sum(1).tolist() == [43] * count and batch["targets"].shape == (count, 85)
    assert not torch.isin(batch["targets"], torch.tensor([sep, cls, eos, IGNORED])).any()
    is_ranked = torch.isin(batch["inputs"], torch.tensor([sep, cls, eos])).scatter(1, batch["target_positions"], True)
    assert torch.equal(batch["factorization_ranks"] != UNRANKED, is_ranked)
    ranks = batch["factorization_ranks"].gather(1, batch["target_positions"])
    assert (ranks.diff() > 0).float().mean() == pytest.approx(0.5, abs=0.02)
    continued = 0
    for row, segments, text in zip(batch["inputs"].tolist(), batch["segments"].tolist(), next_inputs, strict=True):
        cut = row.index(sep)
        assert row[-2:] == [sep, cls] and segments == [0] * (cut + 1) + [1] * (510 - cut) + [2]
        assert row[256:cut] == text[: cut - 256]
        continued += row[cut + 1 : -2] == text[cut - 256 : 253]
    assert continued / count == pytest.approx(0.5, abs=0.12)


def test_xlnet_ngrams_are_whole_words_with_probability_one_over_n():
    flags = np.tile([WORD, 0], 60_000)
    lengths, range_start = [], 0
    for start, stop in propose_spread_ngrams(TokenSequence(flags, flags, flags, flags), np.random.default_rng(0)):
        if stop - start == 1:
            break
        assert start % 2 == 0 and range_start <= start < stop <= range_start + 6 * (stop - start)
        lengths.append((stop - start) // 2)
        range_start += 6 * (stop - start)
    assert np.bincount(lengths)[1:] / len(lengths) == pytest.approx(60 / 137 / np.arange(1, 6), abs=0.02)


def decode_words(byte_ids):
    return [tuple(row[1 : row.index(259)]) for row in byte_ids.tolist()]


def test_elmo_directions_read_same_text_from_both_ends(annotated):
    harness, rows = ObjectiveHarness("elmo", annotated, model={"word_bytes": 200}), range(12)
    tokenizer = Tokenizer.from_str(harness.job.corpus.tokenizer_json.decode())
    batches, listed = [harness.build_batch(step, rows) for step in RUN], {}
    inputs, targets = (torch.cat([batch[name] for batch in batches], 2) for name in ("inputs", "targets"))
    for row in rows:
        forward, backward = map(decode_words, inputs[row])
        assert forward[1:] == backward[:0:-1]
        text = tokenizer.decode(harness.job.reader.get_sample(RUN[0], row).read_stream(1000).tokens.tolist())
        assert "".join(bytes(word).decode() for word in forward if max(word) < 256) in "".join(text.split())
        for words, numbers, closing in zip(
            (forward + backward[:1], backward + forward[:1]), targets[row].tolist(), (SENTENCE_END, SENTENCE_START),
            strict=True,
        ):  # fmt: skip
            assert [index == IGNORED for index in numbers] == [word == closing for word in words[:-1]]
            for word, index in zip(words[1:], numbers, strict=True):
                assert index == IGNORED or listed.setdefault(word, index) == index
    known = [index for index in listed.values() if index != UNKNOWN]
    assert len(set(known)) == len(known) > 20 and {SENTENCE_START, SENTENCE_END} <= set(listed)


def iterate_gptsan_examples(corpus, count, **changes):
    """Each row with the text that it was made from, and the token after that."""
    job = build_micro_job("gptsan", corpus, model={"length": 128}, **changes)
    for row in range(count):
        document, start = job.reader.get_sample(0, row).select_chunk(125)
        tokens = [*document.read_tokens(start, 126).tokens.tolist(), job.objective.special_ids["eos"]][:126]
        yield job.objective.build_example(job.reader.get_sample(0, row)), np.array(tokens), job.objective.special_ids


@pytest.mark.parametrize("kind", ["hybrid", "lm", "mlm", "unshifted_mlm"])
def test_gptsan_sequences_match_published_format(kind, annotated):
    outcomes, endings = Counter(), set()
    for row, tokens, ids in iterate_gptsan_examples(annotated, 400, objective=kind, hybrid_rate=1):
        count, inputs, targets = row["prefix_length"] - 1, row["inputs"][row["attention_mask"]], row["targets"]
        assert (inputs[0], *inputs[count + 1 :]) == (ids["bos"], ids["sep"], *tokens[count:-1])
        assert count == {"hybrid": count, "lm": 0}.get(kind, len(tokens) - 1)
        after = targets[count + 1 :]
        causal = [] if "mlm" in kind else tokens[count:].tolist()
        assert after.tolist() == causal + [IGNORED] * (len(after) - len(causal))
        endings.add(tokens[-1] == ids["eos"])

        outputs = np.flatnonzero(targets[: count + 1] != IGNORED)
        masked, prefix = outputs - (kind == "unshifted_mlm"), inputs[1 : count + 1]
        assert len(masked) == count * 8 // 100 and targets[outputs].tolist() == tokens[masked].tolist()
        assert np.delete(prefix, masked).tolist() == np.delete(tokens[:count], masked).tolist()
        outcomes.update(
            "mask" if prefix[offset] == ids["mask"] else prefix[offset] == tokens[offset] for offset in masked
        )
    assert endings == {False, True}
    if kind != "lm":
        fractions = [outcomes[outcome] / outcomes.total() for outcome in ("mask", False, True)]
        assert fractions == pytest.approx([0.8, 0.1, 0.1], abs=0.03)


@pytest.mark.parametrize("rate", [0, 0.08, 0.5, 1])
def test_hybrid_rate_is_probability_of_prefix_with_uniform_length(rate, annotated):
    rows = iterate_gptsan_examples(annotated, 600, hybrid_rate=rate, weights={"pairs": 0})
    fractions = np.array([(row["prefix_length"] - 1) / (len(tokens) - 1) for row, tokens, _ in rows])
    assert (fractions > 0).mean() == pytest.approx(rate, rel=0.03, abs=4 * (rate * (1 - rate) / 600) ** 0.5)
    if rate == 1:
        assert np.histogram(fractions, 4, (0, 1))[0] / 600 == pytest.approx([0.25] * 4, abs=0.06)


@pytest.mark.parametrize(
    ("spout", "fixed", "one_hot"),
    [("noise", 0, 0), ("source_noise", 128, 0), ("source", 128, 128), ("source_and_noise", 64, 64)],
)
def test_spout_types_encode_source_and_noise(spout, fixed, one_hot, annotated):
    job = build_micro_job("gptsan", annotated, spout=spout)
    spouts, sources = (
        job.objective.build_batch(job.reader, 0, range(8))["spout"],
        job.mixture.batch(0, range(8)).sources,
    )
    first, second = (spouts[sources == source] for source in (0, 1))
    assert (first == first[0]).all(0).tolist() == [True] * fixed + [False] * (128 - fixed)
    assert torch.equal(first[0, :fixed], second[0, :fixed]) == (not fixed)
    assert (spouts[:, :one_hot] != 0).sum(1).tolist() == [bool(one_hot)] * 8


def test_gptsan_auxiliary_losses_have_expected_values_under_uniform_routing(annotated):
    harness = ObjectiveHarness("gptsan", annotated, model={"layers": 3})
    for tensor in (*harness.model.routers.parameters(), harness.model.head.bias, harness.model.embedding.weight):
        torch.nn.init.zeros_(tensor)
    batch, even = harness.build_batch(0), np.log(harness.job.corpus.vocabulary.size)
    losses, counts = harness.compute_losses(batch), harness.objective.count_targets(batch)
    means = {term: losses[term].item() / count for term, count in zip(harness.objective.terms, counts, strict=True)}
    assert means == pytest.approx({TOKENS: even, "logit_size": 1e-4 * even**2, "expert_balance": 0.03}, rel=1e-5)


def test_gptsan_uses_few_matrix_shapes_and_padding_adds_no_loss(annotated):
    """A CPU keeps a kernel for each shape, and memory would grow with every step."""
    harness = ObjectiveHarness("gptsan", annotated, hybrid_rate=0.5)
    batches = [harness.build_batch(step) for step in range(40)]
    with profile(record_shapes=True) as recorded:
        actual = [harness.compute_losses(batch) for batch in batches]
    products = [event.input_shapes for event in recorded.events() if event.name in ("aten::mm", "aten::addmm")]
    assert len({shapes[1 if len(shapes) > 3 else 0][0] for shapes in products}) <= 20
    for batch, losses in zip(batches, actual, strict=True):
        states, _ = harness.model(batch["inputs"], batch["attention_mask"], batch["prefix_length"], batch["spout"])
        is_scored = batch["targets"] != IGNORED
        logits = harness.model.compute_logits(states[is_scored])
        expected = torch.nn.functional.cross_entropy(logits, batch["targets"][is_scored], reduction="sum")
        assert losses[TOKENS].item() == pytest.approx(expected.item(), rel=1e-5)
        assert losses["logit_size"].item() == pytest.approx(1e-4 * logits.logsumexp(1).square().sum().item(), rel=1e-5)
