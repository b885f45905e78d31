from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml

from corpusmill.corpus.demo.articles import read_english_articles
from corpusmill.corpus.filters.settings import ClassifierFilter
from corpusmill.corpus.filters.spam.scoring import REASONS, score_texts

THRESHOLD = ClassifierFilter().max_score
# None of these texts is in the model's training data, but they informed the term lists.
TEXTS = yaml.safe_load(Path(__file__).with_name("spam_examples.yaml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", TEXTS)
def test_text_gets_expected_reason(name):
    language, expected, text = TEXTS[name]
    [scores] = score_texts(pa.array([text]), np.array([language]))
    assert (REASONS[scores.argmax()] if scores.max() >= THRESHOLD else None) == expected


def test_score_does_not_depend_on_other_texts_in_batch():
    languages, _, texts = map(list, zip(*TEXTS.values(), ("en", None, ""), ("en", None, "a"), strict=True))
    expected = [score_texts(pa.array([text]), np.array([code]))[0] for text, code in zip(texts, languages, strict=True)]
    assert np.array_equal(score_texts(pa.array(texts), np.array(languages)), expected)
    assert np.max(expected[-2:]) < THRESHOLD


def test_frank_sex_education_is_kept():
    path = Path(__file__).parents[3] / "benchmarks" / "sensitive_texts.txt"  # not in the training data
    texts = path.read_text(encoding="utf-8").splitlines()
    scores = score_texts(pa.array(texts), np.full(len(texts), "en"))
    assert (scores.max(axis=1) >= THRESHOLD).mean() < 0.1


@pytest.mark.parametrize(("word", "repeat_count"), [("hardcore", 1), ("fucking", 1), ("lingerie", 12)])
def test_one_ambiguous_or_isolated_sexual_word_is_not_adult(word, repeat_count):
    review = (
        "Watch the new video from the band, who play in a tiny club. The girls in the front row know every word. "
        "We loved it, and the live album is free this week. Check out the photos and videos in our gallery. "
    )
    [scores] = score_texts(pa.array([review * repeat_count + word]), np.array(["en"]))
    assert scores[REASONS.index("adult")] == 0


def test_text_with_code_is_scored_by_terms_only():
    code = "Dating apps for adults.\n```\n" + "hot_girl = load(video, sexy=True); watch(hot_girl)\n" * 2 + "```"
    scores = score_texts(pa.array([code, TEXTS["adult page"][2]]), np.array(["en", "en"]), is_prose=False)
    assert (scores[:, REASONS.index("adult")] >= THRESHOLD).tolist() == [False, True]


def test_other_languages_are_not_scored():
    assert np.isnan(score_texts(pa.array([TEXTS["adult page"][2]]), np.array(["de"]))).all()


def test_python_documentation_without_sexual_words_is_not_adult():
    articles = ("\n".join(article.paragraphs) for article in read_english_articles())
    texts = pa.array([text for text in articles if "bondage" not in text])  # distutils jokes about version numbers
    assert score_texts(texts, np.full(len(texts), "en"))[:, REASONS.index("adult")].max() < THRESHOLD
