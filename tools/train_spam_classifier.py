"""Trains the English classifier of adult pages and spam, and prints its cross-validated accuracy.

    python tools/train_spam_classifier.py [--data DIRECTORY] [--even-rows --output PATH]

corpus/filters/spam/model_card.md describes the data. It needs scikit-learn.
"""

import argparse
import json
import re
import sys
from compression import zstd
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from sklearn.svm import LinearSVC

from corpusmill.corpus.filters.spam import features
from corpusmill.corpus.filters.spam.scoring import MAX_CHARACTERS, REASONS, WEIGHTS_PATH

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
from data_option import add_data_option

PROTECTED_FORMATS = ("Academic Writing", "Knowledge Article", "News Article", "Tutorial", "Docs.")
# WebOrganizer's Adult topic includes sex education in these formats, which should stay, so they are not positives.
EDUCATIONAL_FORMATS = ("Academic Writing", "Knowledge Article", "FAQ", "Support", "Nonfiction Writing")
# A curated passage with these words is a hard negative: it shares a subject with adult pages or spam.
SENSITIVE_WORDS = re.compile(
    r"\b(?:sex\w*|porn\w*|erotic\w*|prostitut\w*|nud\w+|penis|vagina\w*|breasts?|condoms?|orgasm\w*|intercourse|genital\w*"
    r"|gay|lesbian\w*|rape\w?|gambl\w+|casinos?|betting|poker|lotter\w+|loans?|pills?|erectile|dating)\b",
    re.IGNORECASE,
)
# Model-written sex education, one text on each line. The other negatives have no frank advice.
ADVICE_PATH = Path(__file__).with_name("sex_education.txt")
PASSAGE_WORDS = 150
FALSE_POSITIVE_RATES = {"adult": 0.012, "spam": 0.022}  # among WebOrganizer's other pages; they set the thresholds
# The total sample weights of the advice, the hard negatives and the adult pages, whatever their counts.
EDUCATION_CLASS_WEIGHTS = (1000, 280, 1550)
# Only texts with sexual words can be adult, so the negatives that have some determine the false positive rate.
SEXUAL_NEGATIVE_WEIGHT = 15
MIN_DOCUMENT_FREQUENCY = 3
STATISTIC_SCALE = 0.1  # relative to TF-IDF rows of norm 1
LOGITS_PER_MARGIN = 5
FOLD_COUNT = 5


def read_rows(data_directory, name):
    with zstd.open(data_directory / "text" / f"{name}.jsonl.zst") as lines:
        return [json.loads(line) for line in lines]


def truncate_texts(texts):
    return pa.array([text[:MAX_CHARACTERS] for text in texts], pa.large_string())


def count_documents(counts, bits, minimum):
    """Returns each bucket's document frequency, or 0 if that is under `minimum`."""
    frequencies = np.bincount(counts.buckets, minlength=1 << bits)
    return np.where(frequencies >= minimum, frequencies, 0)


def list_hard_negatives(texts):
    passages = (
        " ".join(words[start : start + PASSAGE_WORDS])
        for words in map(str.split, texts)
        for start in range(0, len(words) - PASSAGE_WORDS // 2, PASSAGE_WORDS)
    )
    return [passage for passage in passages if len(SENSITIVE_WORDS.findall(passage)) >= 3]


def build_design_matrix(texts, reference_texts):
    """Returns the features of `texts`, whether each can be adult, and the tables that scoring needs."""
    reference_words, reference_bigrams = features.count_words_and_bigrams(truncate_texts(reference_texts))
    texts = truncate_texts(texts)
    words, bigrams = features.count_words_and_bigrams(texts)
    frequencies = count_documents(words, features.WORD_BITS, MIN_DOCUMENT_FREQUENCY)
    tables = {
        "idf": np.where(frequencies, 1 + np.log(len(texts) / np.maximum(frequencies, 1)), 0).astype(np.float16),
        "word_frequencies": count_documents(reference_words, features.WORD_BITS, 2).astype(np.uint16),
        "bigram_frequencies": count_documents(reference_bigrams, features.BIGRAM_BITS, 3).astype(np.uint16),
    }
    statistics = features.compute_statistics(words, bigrams, tables["word_frequencies"], tables["bigram_frequencies"])
    tables |= {"means": statistics.mean(axis=0), "deviations": statistics.std(axis=0)}
    statistics = np.clip((statistics - tables["means"]) / tables["deviations"], -3, 3)
    tfidf = scipy.sparse.csr_matrix(
        (features.compute_tfidf(words, tables["idf"]), words.buckets, words.offsets), (len(texts), len(frequencies))
    )
    return (
        scipy.sparse.hstack([tfidf, STATISTIC_SCALE * statistics], format="csr"),
        features.can_be_adult(texts, words),
        tables,
    )


def fit_model(matrix, labels, sample_weights):
    """Returns an SVM fitted on all rows with a positive weight, and every row's cross-validated margin."""

    def fit_rows(rows):
        model = LinearSVC(C=0.2, dual=True, random_state=0, tol=1e-3)
        return model.fit(matrix[rows], labels[rows], sample_weights[rows])

    folds, margins = np.arange(len(labels)) % FOLD_COUNT, np.zeros(len(labels))
    for fold in range(FOLD_COUNT):
        model = fit_rows((folds != fold) & (sample_weights > 0))
        margins[folds == fold] = model.decision_function(matrix[folds == fold])
    return fit_rows(sample_weights > 0), margins


def train_classifier(data_directory, output_path, row_step=1):
    """Trains on every `row_step`-th row of WebOrganizer's pages, and writes the weights to `output_path`."""
    pages = read_rows(data_directory, "weborganizer")[::row_step]
    names = "wikipedia-en", "fineweb-edu-scores", "openwebtext"
    wikipedia, educational, web_text = ([row["text"] for row in read_rows(data_directory, name)] for name in names)
    curated = wikipedia + educational
    # Curated texts on sensitive subjects are negatives, and the other two thirds of the rest are the reference.
    is_negative = [index % 3 == 0 or bool(list_hard_negatives([text])) for index, text in enumerate(curated)]
    negatives = [text for text, flag in zip(curated, is_negative, strict=True) if flag]
    reference_texts = web_text + [text for text, flag in zip(curated, is_negative, strict=True) if not flag]
    hard_negatives = list_hard_negatives(negatives)
    books = [row["text"] for row in read_rows(data_directory, "gutenberg")][::2]
    negatives += [book[start : start + 4000] for book in books for start in range(0, len(book), 12_000)]
    negatives += filter(
        None, pq.read_table(data_directory / "pages/wcxb.parquet", columns=["gold"])["gold"].to_pylist()
    )
    advice = ADVICE_PATH.read_text(encoding="utf-8").splitlines()
    texts = [page["text"] for page in pages] + advice + negatives + hard_negatives
    matrix, can_be_adult, tables = build_design_matrix(texts, reference_texts)

    def mark_pages(key, values):
        return np.pad([page[key] in values for page in pages], (0, len(texts) - len(pages)))

    labels = {"adult": mark_pages("topic", ["Adult"]), "spam": mark_pages("format", ["Spam / Ads"])}
    is_other = (np.arange(len(texts)) < len(pages)) & ~labels["adult"] & ~labels["spam"]
    is_hard_negative = np.arange(len(texts)) >= len(texts) - len(hard_negatives)
    is_advice = np.isin(np.arange(len(texts)) - len(pages), np.arange(len(advice)))
    is_educational = labels["adult"] & mark_pages("format", EDUCATIONAL_FORMATS)

    # Among all pages, sex education resembles adult pages most. A model of only those two separates them, and vetoes
    # the adult model. It gets no statistics, from which it would learn that the advice is short.
    word_matrix = matrix.copy()
    word_matrix.data[word_matrix.indices >= 1 << features.WORD_BITS] = 0
    is_explicit = labels["adult"] & ~is_educational
    classes = is_advice, is_hard_negative, is_explicit
    weights = np.select(classes, np.divide(EDUCATION_CLASS_WEIGHTS, np.sum(classes, axis=1)))
    education_model, education_margins = fit_model(word_matrix, is_advice | is_hard_negative, weights)

    is_dropped, coefficients, intercepts = np.zeros(len(texts), bool), [], []
    for reason in REASONS:
        is_positive = labels[reason]
        weights = np.where(is_positive, 10.0, np.where(is_hard_negative, 3.0, 0.5))
        if reason == "adult":
            weights[~is_positive & (features.count_sexual_words(truncate_texts(texts)) >= 1)] = SEXUAL_NEGATIVE_WEIGHT
        weights[is_educational | (labels["adult"] | labels["spam"]) & ~is_positive] = 0
        if reason == "spam":  # the veto does not apply
            weights[is_advice] = 30
        model, margins = fit_model(matrix, is_positive, weights)
        if reason == "adult":
            margins[~can_be_adult | (education_margins > 0)] = margins.min()
        threshold = np.quantile(margins[is_other], 1 - FALSE_POSITIVE_RATES[reason])
        is_dropped |= margins > threshold
        coefficients.append(LOGITS_PER_MARGIN * model.coef_[0])
        intercepts.append(LOGITS_PER_MARGIN * (model.intercept_[0] - threshold))
    coefficients.append(LOGITS_PER_MARGIN * education_model.coef_[0])
    intercepts.append(LOGITS_PER_MARGIN * education_model.intercept_[0])

    groups = labels | {"protected formats": mark_pages("format", PROTECTED_FORMATS) & is_other, "other": is_other}
    groups |= {"health": mark_pages("topic", ["Health"]) & is_other, "hard negatives": is_hard_negative}
    groups["sex education"] = is_advice
    for name, is_member in groups.items():
        print(f"{name}: {is_dropped[is_member].mean():.1%} of {is_member.sum():,} dropped, in {FOLD_COUNT} folds")
    word_weights, statistic_weights = np.split(np.array(coefficients), [1 << features.WORD_BITS], axis=1)
    tables |= {"word_weights": word_weights.astype(np.float16), "intercepts": np.array(intercepts)}
    np.savez_compressed(output_path, statistic_weights=STATISTIC_SCALE * statistic_weights, **tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH, help="default: the shipped weights")
    parser.add_argument("--even-rows", action="store_true", help="hold out WebOrganizer's odd rows, for a benchmark")
    arguments = parser.parse_args()
    train_classifier(arguments.data, arguments.output, 2 if arguments.even_rows else 1)
