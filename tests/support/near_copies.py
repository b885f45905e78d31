"""Near copies of texts, and a brute-force check of dedup's verdicts that shares no code with it."""

import re
import unicodedata
from collections import Counter, defaultdict
from itertools import combinations

from corpusmill.pipelines.core.sidecars import read_fragments, read_verdict
from corpusmill.pipelines.core.workspace import Workspace
from corpusmill.pipelines.steps.dedup.step import DedupStep
from support.stages import create_step_stages, run_stages

CJK = "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{CJK}]|[^\W{CJK}]+")


def read_verdict_rows(directory, parts, step):
    """Each document's source, id and text, with the columns of a step's verdict."""
    work = Workspace(directory)
    rows = []
    for part in parts:
        documents, fragments = work.read_table(part.table, ["id", "text"]).to_pylist(), read_fragments(work, part)
        for row, verdict in enumerate(read_verdict(work, part, step).to_pylist()):
            rows.append({"source": part.source, "fragments": fragments.get(row)} | documents[row] | verdict)
    return rows


def deduplicate(directory, parts_stage, web_sources=(), seed=0, untrained_sources=(), **settings):
    step = create_step_stages(
        DedupStep(**settings), parts_stage, crawl_sources=web_sources, seed=seed, untrained_sources=untrained_sources
    )
    parts, [report] = run_stages(directory, step.parts, step.report)
    return read_verdict_rows(directory, parts, "dedup"), report


def edit_words(text, fraction, random):
    """The text with about this share of its words replaced, removed or followed by another."""
    words = WORD.findall(text)

    def edit(match):
        if random.random() >= fraction:
            return match[0]
        return random.choice(["", random.choice(words), f"{match[0]} {random.choice(words)}"])

    return WORD.sub(edit, text)


def extract_shingles(text):
    words = WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return set(map(" ".join, zip(*(words[start:] for start in range(5)), strict=False))) or {" ".join(words)}


def verify_by_brute_force(rows):
    """Of all pairs at 0.9 or above, how many have both kept; and the true similarity of each drop to its partner."""
    sets = {row["id"]: extract_shingles(row["text"]) for row in rows}
    kept = {row["id"] for row in rows if row["reason"] is None}

    def jaccard(left, right):
        shared = len(sets[left] & sets[right])
        return shared / (len(sets[left]) + len(sets[right]) - shared)

    # Exact: two sets at 0.9 or above share a shingle within the rarest tenth of each.
    counts = Counter(shingle for members in sets.values() for shingle in members)
    documents_by_shingle = defaultdict(list)
    for name, members in sets.items():
        for shingle in sorted(sorted(members), key=counts.get)[: len(members) // 10 + 1]:
            documents_by_shingle[shingle].append(name)
    candidates = {pair for names in set(map(tuple, documents_by_shingle.values())) for pair in combinations(names, 2)}
    similar_pairs = [pair for pair in candidates if jaccard(*pair) >= 0.9]
    similarities = [jaccard(row["id"], row["duplicate_of"]) for row in rows if row["reason"]]
    return len(similar_pairs), sum(kept.issuperset(pair) for pair in similar_pairs), similarities
