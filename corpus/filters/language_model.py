"""The built-in language model: py3langid's naive Bayes tables, evaluated by a numba kernel."""

import hashlib
import io
import lzma
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import resources

import numba
import numpy as np
import py3langid
import pyarrow as pa
import xxhash

from corpusmill.corpus.storage.cache import get_cache_directory
from corpusmill.corpus.storage.directories import LocalDirectory
from corpusmill.corpus.text.language_codes import normalize_language_code
from corpusmill.corpus.text.words import get_utf8_buffers

# An exponent on the probabilities. Without it, many ordinary sentences score under 0.65 for the correct language.
_SHARPNESS = 1.5
# The model often mistakes the standard language for one of these varieties, so their probabilities are merged.
_VARIETIES = {"wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar"}
_MIN_LOG_PROBABILITY = -20  # relative to the most probable label

# py3langid's names: the labels; an automaton that finds byte n-grams; the log-probabilities of n-grams and labels.
_TABLE_NAMES = ("classes", "nextmove", "nextmove_row", "out_feat", "ptc", "pc")
_INTERLEAVED_TEXT_COUNT = 16
_CHECKSUM_FILE = "checksums"


class LangidClassifier:
    """Gives py3langid's predictions for a batch of texts."""

    def __init__(self) -> None:
        labels, *self._tables = _load_tables()
        codes = [_VARIETIES.get(label) or normalize_language_code(label) for label in labels.tolist()]
        self.languages = frozenset(codes)
        self._codes, self._merged_into = np.array(codes, object), np.array([codes.index(code) for code in codes])

    def classify(self, samples: Sequence[str], requested: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """Returns each sample's language and score. The `requested` languages compete with the sum of their scores."""
        texts = pa.array([unicodedata.normalize("NFC", sample) for sample in samples], pa.large_string())
        data, bounds = get_utf8_buffers(texts)
        transitions, row_by_state, ngram_by_state, weights, priors = self._tables
        states = np.empty(len(data), np.uint32)
        _run_automaton(data, bounds, transitions, row_by_state, states)
        ngrams = ngram_by_state.take(states[: bounds[-1]])
        counts, seen_ngrams = np.zeros((2, len(weights) + 1), np.uint32)
        labels, scores = np.empty(len(texts), np.int64), np.empty(len(texts), np.float32)
        scratch_buffers = counts, seen_ngrams, np.empty(len(priors), np.float32), np.empty(len(priors))
        is_requested = np.array([code in requested for code in self._codes])
        _classify_texts(
            ngrams, bounds, weights, priors, self._merged_into, is_requested, *scratch_buffers, labels, scores
        )
        return self._codes[labels], scores


def _load_tables() -> list[np.ndarray]:
    """Returns the model's tables. Decompression takes longer than a small build, so they are cached on disk."""
    compressed_model = resources.files(py3langid).joinpath("data/model.npz.xz").read_bytes()
    cache = LocalDirectory(get_cache_directory() / f"py3langid-{xxhash.xxh3_64_hexdigest(compressed_model)}")
    with suppress(FileNotFoundError):
        if cache.read(_CHECKSUM_FILE) == _compute_checksums(cache):  # the kernel follows the tables' indices unchecked
            return [np.asarray(np.load(cache.get_local_path(f"{name}.npy"), mmap_mode="r")) for name in _TABLE_NAMES]
    with np.load(io.BytesIO(lzma.decompress(compressed_model))) as archive:
        tables = [archive[name].astype(np.float32) if name == "ptc" else archive[name] for name in _TABLE_NAMES]
    for table in tables:
        table.flags.writeable = False  # like a memory-mapped table, or numba would compile twice
    for name, table in zip(_TABLE_NAMES, tables, strict=True):
        np.save(content := io.BytesIO(), table)
        cache.write(f"{name}.npy", content.getvalue())
    cache.write(_CHECKSUM_FILE, _compute_checksums(cache))
    return tables


def _compute_checksums(cache: LocalDirectory) -> bytes:
    digests = []
    for name in _TABLE_NAMES:
        with cache.get_local_path(f"{name}.npy").open("rb") as stream:
            digests.append(hashlib.file_digest(stream, xxhash.xxh3_64).digest())
    return b"".join(digests)


@numba.njit(cache=True)
def _run_automaton(
    data: np.ndarray, bounds: np.ndarray, transitions: np.ndarray, row_by_state: np.ndarray, states: np.ndarray
) -> None:
    """Sets the state after each byte. Most transitions miss the CPU cache, so several texts advance in turn."""
    for first_row in range(0, len(bounds) - 1, _INTERLEAVED_TEXT_COUNT):
        stop_row = min(first_row + _INTERLEAVED_TEXT_COUNT, len(bounds) - 1)
        max_size = 0
        for row in range(first_row, stop_row):
            max_size = max(max_size, bounds[row + 1] - bounds[row])
        for index in range(max_size):
            for row in range(first_row, stop_row):
                offset = np.uint64(bounds[row] + index)
                if offset < np.uint64(bounds[row + 1]):
                    state = states[offset - np.uint64(1)] if index else np.uint32(0)
                    states[offset] = transitions[np.uint64(row_by_state[state]) * np.uint64(256) + data[offset]]


@numba.njit(cache=True)
def _classify_texts(
    ngrams: np.ndarray,
    bounds: np.ndarray,
    weights: np.ndarray,
    priors: np.ndarray,
    merged_into: np.ndarray,
    is_requested: np.ndarray,
    counts: np.ndarray,
    seen_ngrams: np.ndarray,
    log_likelihoods: np.ndarray,
    probabilities: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
) -> None:
    for row in range(len(labels)):
        distinct_count = 0
        for offset in range(bounds[row], bounds[row + 1]):
            ngram = ngrams[offset]
            if ngram >= 0:
                seen_ngrams[distinct_count] = ngram
                distinct_count += counts[ngram] == 0
                counts[ngram] += 1

        for label in range(len(priors)):
            log_likelihoods[label], probabilities[label] = priors[label] * (distinct_count > 0), 0
        for index in range(distinct_count):
            ngram = seen_ngrams[index]
            log_count, counts[ngram] = np.float32(np.log(counts[ngram] + 1.0)), 0
            for label in range(len(priors)):
                log_likelihoods[label] += log_count * weights[ngram, label]

        # py3langid's softmax, whose temperature is the square root of the length.
        max_log_likelihood, temperature = log_likelihoods[0], np.sqrt(max(bounds[row + 1] - bounds[row], 1))
        for value in log_likelihoods:
            max_log_likelihood = max(max_log_likelihood, value)
        for label in range(len(priors)):
            log_probability = (log_likelihoods[label] - max_log_likelihood) / temperature
            if log_probability > _MIN_LOG_PROBABILITY:
                probabilities[merged_into[label]] += np.exp(log_probability)
        best, best_requested, total, requested_total = 0, -1, 0.0, 0.0
        for label in range(len(priors)):
            if probabilities[label]:
                total += probabilities[label] ** _SHARPNESS
                best = label if probabilities[label] > probabilities[best] else best
                if is_requested[label]:
                    requested_total += probabilities[label] ** _SHARPNESS
                    if best_requested < 0 or probabilities[label] > probabilities[best_requested]:
                        best_requested = label
        labels[row], scores[row] = best, probabilities[best] ** _SHARPNESS / total
        if requested_total > probabilities[best] ** _SHARPNESS:
            labels[row], scores[row] = best_requested, requested_total / total
