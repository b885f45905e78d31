"""The quality classifier beside plain fastText: held-out AUC on the same folds, and agreement with labels. The fast
scorer: its agreement with FineWeb-Edu's scores or with a teacher, and its speed on one core.

python benchmarks/quality.py auc|labels|scorer [--data ../shared/data]
python benchmarks/quality.py teacher --model NAME [--label LABEL] [--documents 1000] [--characters 10000]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import zstandard
from data_option import add_data_option
from rows.peers import train_fasttext_baseline

from corpusmill.corpus.filters.language import identify_languages
from corpusmill.corpus.filters.settings import LanguageSettings
from corpusmill.corpus.quality.classifier import assign_folds
from corpusmill.corpus.quality.labels import MAX_CHARACTERS, create_examples
from corpusmill.corpus.quality.metrics import compute_auc
from corpusmill.corpus.quality.regression import train_regressor
from corpusmill.corpus.quality.sampling import take_sample
from corpusmill.corpus.quality.settings import QualitySettings
from corpusmill.corpus.quality.training import train_classifier
from corpusmill.corpus.text.hashing import hash_texts

SEEDS = range(5)


def read_rows(data, name):
    with zstandard.open(data / "text" / f"{name}.jsonl.zst", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def truncate_texts(documents):
    return list(dict.fromkeys(document["text"][:1000] for document in documents))


def load_english_crawl(data):
    texts = truncate_texts(read_rows(data, "cc-2019-30-dolma") + read_rows(data, "cc-2025-snippets"))
    languages = identify_languages(pa.array(texts, pa.large_string()), LanguageSettings())[0]
    return [text for text, language in zip(texts, languages, strict=True) if language == "en"]


def load_japanese_classes(data):
    labelled = read_rows(data, "ja-web-good-bad")
    return [truncate_texts(row for row in labelled if row["label"] == label) for label in ("good", "bad")]


def train_corpusmill(positives, negatives, language, seed, scratch):
    texts = positives + negatives
    documents = pa.table({"text": texts, "text_hash": hash_texts(texts), "language": [language] * len(texts)})
    sample = take_sample(documents, np.ones(len(texts)), np.arange(len(texts)) < len(positives), seed)
    return train_classifier(sample, seed, scratch, {})


def compute_fasttext_auc(positives, negatives, language, seed, scratch):
    texts, positive = np.array(positives + negatives, object), np.arange(len(positives + negatives)) < len(positives)
    folds, scores = assign_folds(hash_texts(texts), seed), np.zeros(len(texts))
    for held_out in (folds == 0, folds == 1):
        score = train_fasttext_baseline(
            texts[~held_out & positive], texts[~held_out & ~positive], language, seed, scratch
        )
        scores[held_out] = score(texts[held_out])
    return compute_auc(scores[positive], scores[~positive])


def compare_auc(data, scratch):
    tasks = {
        "en": (truncate_texts(read_rows(data, "openwebtext")), load_english_crawl(data)),
        "ja": load_japanese_classes(data),
    }
    for language, (positives, negatives) in tasks.items():
        corpusmill_result = [
            train_corpusmill(positives, negatives, language, seed, scratch).figures["auc"] for seed in SEEDS
        ]
        fasttext_result = [compute_fasttext_auc(positives, negatives, language, seed, scratch) for seed in SEEDS]
        print(f"{language}: {len(positives)} positives, {len(negatives)} negatives")
        for name, aucs in (("corpusmill", corpusmill_result), ("plain fastText", fasttext_result)):
            print(f"  {name:15} mean AUC {np.mean(aucs):.3f}  ({' '.join(f'{value:.3f}' for value in aucs)})")


def compare_with_labels(data, scratch):
    """Trains curated text against unlabelled crawl, as a build does, then ranks other pages that have labels."""
    hplt = read_rows(data, "hplt2-en-zh-ja")
    curated = {
        "en": ("eng_Latn", read_rows(data, "openwebtext")[:500] + read_rows(data, "wikipedia-en")[::13]),
        "zh": ("zho_Hans", read_rows(data, "wikipedia-zh-cmrc")),
        "ja": ("jpn_Jpan", read_rows(data, "wikipedia-ja")),
    }
    for language, (code, positives) in curated.items():
        pages = [row for row in hplt if row["lang"] == code]
        labelled = [row for row in pages if row.get("unnatural") is not None]
        classes = [
            truncate_texts(row for row in labelled if (row["unnatural"] or row["porn"]) == flag) for flag in (0, 1)
        ]
        good, negatives = classes if labelled else load_japanese_classes(data)
        aucs = []
        for seed in SEEDS:
            training = (
                truncate_texts(positives),
                truncate_texts(row for row in pages if row.get("unnatural") is None),
                language,
                seed,
            )
            corpusmill_result, fasttext_result = (
                train_corpusmill(*training, scratch),
                train_fasttext_baseline(*training, scratch),
            )
            scores = (
                corpusmill_result.score_texts(language, pa.array(texts), hash_texts(texts))
                for texts in (good, negatives)
            )
            aucs.append([compute_auc(*scores), compute_auc(fasttext_result(good), fasttext_result(negatives))])
        corpusmill_auc, fasttext_auc = np.mean(aucs, axis=0)
        print(f"{language}: {len(good)} good, {len(negatives)} bad")
        print(f"  corpusmill {corpusmill_auc:.3f}, plain fastText {fasttext_auc:.3f}")


def measure_scoring(model, texts):
    """Returns the scores of `texts`, and the megabytes of them that `model` scores in a CPU second."""
    start = time.process_time()
    scores = model.score_texts("en", texts, None)
    return scores, texts.nbytes / 1e6 / (time.process_time() - start)


def evaluate_scorer(texts, scores):
    start = time.process_time()
    model = train_regressor(create_examples(texts, scores), ["en"], 0, "labels")
    print(f"{len(texts)} texts: Spearman {model.figures['spearman']:.3f} in five folds")
    print(f"  training, with the folds: {time.process_time() - start:.1f} CPU seconds")
    print(f"  fast scorer: {np.median([measure_scoring(model, texts)[1] for _ in range(5)]):.1f} MB/s")


def evaluate_labels(data, scratch):
    rows = read_rows(data, "fineweb-edu-scores")
    # Truncated here too, so that the speed counts only text that the scorer reads.
    evaluate_scorer(pa.array([row["text"][:MAX_CHARACTERS] for row in rows]), [row["score"] for row in rows])


def evaluate_teacher(arguments):
    from corpusmill.scorers.huggingface import HuggingFaceScorer

    rows = read_rows(arguments.data, "fineweb-edu-scores")[: arguments.documents]
    texts = pa.array([row["text"][: arguments.characters] for row in rows])
    teacher = HuggingFaceScorer(QualitySettings(teacher=arguments.model).teacher, arguments.label)
    teacher.check_model()
    scores, speed = measure_scoring(teacher, texts)
    print(f"teacher: {speed:.4f} MB/s")
    evaluate_scorer(texts, scores)


def main():
    comparisons = {"auc": compare_auc, "labels": compare_with_labels, "scorer": evaluate_labels}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=[*comparisons, "teacher"])
    parser.add_argument("--model", help="the teacher's name or directory")
    parser.add_argument("--label", help="the teacher's label for good text")
    parser.add_argument("--documents", type=int, default=1000, help="how many the teacher labels")
    parser.add_argument("--characters", type=int, default=MAX_CHARACTERS, help="of each document")
    add_data_option(parser)
    arguments = parser.parse_args()
    if arguments.measure == "teacher":
        evaluate_teacher(arguments)
    else:
        with tempfile.TemporaryDirectory() as directory:
            comparisons[arguments.measure](arguments.data, Path(directory))


if __name__ == "__main__":
    main()
