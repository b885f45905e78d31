"""Rows for building, inspecting and loading a corpus. Python rows use one core, except for unigram training.

Chinese and Japanese are compared with corpusmill's time for as many bytes of English. The target is 0.5x where no
word segmenter runs.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import build
from processes import CORPUSMILL, Measurement

from rows import inputs, native, peers
from rows.harness import BenchmarkContext, BenchmarkRow, Call, Command

TOKENIZER_TYPES = ("bpe", "unigram", "wordpiece")
_READ_DOCUMENTS = "import sys, pyarrow.parquet; pyarrow.parquet.read_table(sys.argv[1] + '/documents')"
_COUNT_TOKENS = """
import json, sys, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1] + "/tokenizer/tokenizer.json")
print(sum(map(len, tokenizer.encode_batch_fast([json.loads(line)["text"] for line in open(sys.argv[2], "rb")]))))
"""
_PRINT_PAGES = "import sys; sys.path.append(sys.argv[1]); from rows import peers; peers.print_pages(sys.argv[2])"


def list_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    for list_topic_rows in (
        _list_reader_rows,
        _list_extraction_rows,
        _list_filter_rows,
        _list_step_rows,
        _list_vocabulary_rows,
        _list_loader_rows,
        _list_command_rows,
        _list_build_rows,
    ):
        yield from list_topic_rows(context)


class _EnglishBaseline(Call):
    def __init__(self, english: Callable[[], dict[str, Path]], prepare: Callable, *arguments: object) -> None:
        super().__init__(prepare, *arguments)
        self._english = english

    def __call__(self, other_values: Sequence[object]) -> list[Measurement]:
        return super().__call__(list(self._english().values())) * len(other_values)


def _list_language_rows(
    context: BenchmarkContext,
    name: str,
    megabytes: float,
    peer_calls: dict[str, Call],
    prepare: Callable,
    *arguments: object,
) -> Iterator[BenchmarkRow]:
    if peer_calls:
        yield BenchmarkRow(name, partial(inputs.write_texts, context, megabytes), Call(prepare, *arguments), peer_calls)
    in_languages = partial(inputs.write_large_texts, context, min(megabytes, 3))  # there is not much more Chinese
    english = {"ours in English": _EnglishBaseline(partial(in_languages, "en"), prepare, *arguments)}
    yield BenchmarkRow(
        f"{name}, Chinese and Japanese", partial(in_languages, "zh", "ja"), Call(prepare, *arguments), english
    )


def _list_reader_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    peer = partial(Call, python=context.pythons["peer"])
    archives = {"warcio": Call(peers.prepare_warcio), "FastWARC": peer(peers.prepare_fastwarc)}
    yield BenchmarkRow("read warc.gz", partial(inputs.write_pages, context), Call(native.prepare_reading), archives)
    read = Call(native.prepare_reading)
    write_wet = partial(inputs.write_wet_file, context)
    yield BenchmarkRow("read large wet.gz", write_wet, read, {"FastWARC": peer(peers.prepare_fastwarc_texts)})
    undecoded = {"FastWARC, with no decoding or headers": peer(peers.prepare_fastwarc)}
    yield BenchmarkRow("read large wet.gz, beside a bare parser", write_wet, read, undecoded)
    for extension in ("jsonl", "jsonl.gz", "jsonl.zst", "csv"):
        write_texts = partial(inputs.write_all_texts, context, extension)
        datatrove = peer(peers.prepare_datatrove_reader, "CSVReader" if extension == "csv" else "JsonlReader")
        yield BenchmarkRow(f"read large {extension}", write_texts, read, {"datatrove": datatrove})
        if extension in ("jsonl", "csv"):
            arrow = {"pyarrow, with no Python strings or recovery": Call(peers.prepare_arrow_reader)}
            yield BenchmarkRow(f"read large {extension}, beside a bare parser", write_texts, read, arrow)
    formats = {"arc": {"warcio": Call(peers.prepare_warcio)}}
    for extension, reader in {"parquet": "ParquetReader", "arrow": "IpcReader"}.items():
        formats[extension] = {"datatrove": peer(peers.prepare_datatrove_reader, reader)}
    for extension in ("json", "tsv"):
        formats[extension] = {"Python's own, with no checks": Call(peers.prepare_standard_library)}
    for extension in ("txt", "html"):  # we read each file twice, the first time to notice later changes
        formats[extension] = {"Python's own, with no checks or fingerprints": Call(peers.prepare_standard_library)}
    for extension, peer_calls in formats.items():
        # On a small input, a ratio to plain Python would measure only start-up.
        write_inputs = partial(inputs.write_large_texts, context, 20, "en", extension=extension)
        yield BenchmarkRow(f"read {extension}", write_inputs, Call(native.prepare_reading), peer_calls)
    plain_python = {"Python's own, with no checks or fingerprints": Call(peers.prepare_standard_library)}
    write_files = partial(inputs.write_large_texts, context, 20, "en", extension="txt")
    yield BenchmarkRow("read code", write_files, Call(native.prepare_reading, {"format": "code"}), plain_python)
    lines = Call(native.prepare_reading, {"format": "text", "document_separator": "line"})
    write_lines = partial(inputs.write_large_texts, context, 20, "en")
    yield BenchmarkRow(
        "read a document from each line", write_lines, lines, {"Python's own": Call(peers.prepare_lines)}
    )
    dump = {"206 pages": context.data / "text" / "enwiki-pages-articles-sample.xml.bz2"}
    yield BenchmarkRow(
        "read MediaWiki", lambda: dump, Call(native.prepare_reading), {"ElementTree": Call(peers.prepare_element_tree)}
    )
    yield BenchmarkRow(
        "clean wikitext",
        lambda: dump,
        Call(native.prepare_extraction),
        {"mwparserfromhell": peer(peers.prepare_mwparserfromhell)},
    )


def _list_extraction_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    pages, python = partial(inputs.write_pages, context), context.pythons["peer"]
    yield BenchmarkRow(
        "extract",
        pages,
        Call(native.prepare_extraction),
        {"Resiliparse": Call(peers.prepare_resiliparse, python=python)},
    )
    script = Command(
        lambda path, _: [python, "-c", _PRINT_PAGES, Path(build.__file__).parent, path], True, bool(python)
    )
    command = Command(lambda path, _: [*CORPUSMILL, "extract", path])
    yield BenchmarkRow("extract", pages, command, {"FastWARC and Resiliparse": script})


def _list_filter_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    python, lid = context.pythons["peer"], context.options["lid"]
    fasttext = Call(peers.prepare_fasttext_language, lid, python=sys.executable if lid else None)
    yield from _list_language_rows(
        context, "language", 5, {"lid.176 on 1,000 characters": fasttext}, native.prepare_language_identification
    )
    peer_calls = {
        name: {"datatrove": Call(peers.prepare_datatrove_filter, name, python=python)}
        for name in ("gopher_repetition", "gopher_quality", "c4", "fineweb", "pii")
    }
    peer_calls |= {
        "word_list": {"C4's regular expression": Call(peers.prepare_word_pattern)},
        "garbled": {},
        "boilerplate": {},
        "content": {},
        "adult": {},
        "spam": {},
        "books": {},
    }
    for name, other_values in peer_calls.items():
        yield from _list_language_rows(context, f"filter {name}", 1, other_values, native.prepare_filter, name)
    blocklist, hosts = (
        Call(native.prepare_filter, "url_blocklist"),
        {"a set of whole hosts, with no subdomains or paths": Call(peers.prepare_host_set)},
    )
    yield BenchmarkRow("filter url_blocklist", partial(inputs.write_texts, context, 5), blocklist, hosts)


def _list_step_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    python, lambada = context.pythons["peer"], context.data / "tasks" / "lambada" / "test.jsonl"
    list_language_rows = partial(_list_language_rows, context)
    yield from list_language_rows(
        "train classifier", 1, {"fastText": Call(peers.prepare_fasttext_training)}, native.prepare_classifier_training
    )
    yield from list_language_rows(
        "classify", 5, {"fastText": Call(peers.prepare_fasttext_scoring)}, native.prepare_scoring
    )
    yield from list_language_rows(
        "dedup", 3, {"datatrove": Call(peers.prepare_datatrove_dedup, python=python)}, native.prepare_dedup
    )
    ngrams = {"a set of 13-grams": Call(peers.prepare_ngram_set, lambada)}
    yield from list_language_rows("decontaminate", 5, ngrams, native.prepare_decontamination, lambada)
    yield from list_language_rows("all stages but annotations", 3, {}, native.prepare_all_stages)


def _list_vocabulary_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    list_language_rows = partial(_list_language_rows, context)
    for tokenizer_type in TOKENIZER_TYPES:
        library = "SentencePiece at its defaults, which lose text" if tokenizer_type == "unigram" else "tokenizers"
        trainer = {library: Call(peers.prepare_library_trainer, tokenizer_type)}
        yield from list_language_rows(
            f"train {tokenizer_type}", 1, trainer, native.prepare_vocabulary_training, tokenizer_type
        )
        yield from list_language_rows(
            f"encode {tokenizer_type}",
            3,
            {"tokenizers": Call(native.prepare_reference_encoding, tokenizer_type)},
            native.prepare_encoding,
            tokenizer_type,
        )
    yield from list_language_rows("annotate, segmenters aside", 3, {}, native.prepare_annotation, "wordpiece")
    yield from list_language_rows("annotate words, with segmenters", 3, {}, native.prepare_segmentation)
    yield from list_language_rows(
        "shards",
        5,
        {"datatrove": Call(peers.prepare_datatrove_shards, python=context.pythons["peer"])},
        native.prepare_sharding,
    )


def _list_loader_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    @cache
    def write_corpora() -> dict[str, Path]:
        sizes = sorted({max(0.2, size * context.scale) for size in (2, 50)})
        return {
            f"{size:g}M tokens": native.write_token_corpus(context.scratch / f"tokens-{size}", size * 1e6)
            for size in sizes
        }

    peer_calls = {
        f"litdata, {window} window": Call(peers.prepare_litdata, window, python=context.pythons["litdata"])
        for window in ("auto", "full")
    }
    peer_calls["mosaicml-streaming"] = Call(peers.prepare_mosaic, python=context.pythons["mosaicml-streaming"])
    yield BenchmarkRow("loader", write_corpora, Call(native.prepare_loading), peer_calls)
    yield BenchmarkRow(
        "TokenDataset", write_corpora, Call(native.prepare_dataset), {"datasets": Call(peers.prepare_hf_dataset)}
    )


def _get_text_path(corpus: Path) -> Path:
    return corpus.with_name("documents.jsonl")


def _get_rebuild_command(flag: str, corpus: Path, output_directory: Path) -> list[object]:
    return [*CORPUSMILL, "build", corpus.with_name("recipe.yaml"), "--out", output_directory, flag]


def _list_command_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    yield BenchmarkRow("--help", lambda: {"": None}, Command(lambda *_: [*CORPUSMILL, "--help"]), limit_seconds=0.2)
    first = Command(lambda recipe, output_directory: [*CORPUSMILL, "build", recipe, "--out", output_directory])
    yield BenchmarkRow("build, tiny", partial(inputs.write_ten_documents, context), first, limit_seconds=5)
    corpora = partial(inputs.build_corpora, context, 20)
    again = Command(
        lambda output_directory, _: [
            *CORPUSMILL,
            "build",
            output_directory.with_name("recipe.yaml"),
            "--out",
            output_directory,
        ],
        warm_up=False,
    )
    yield BenchmarkRow("build with nothing to do", corpora, again, limit_seconds=2)
    build_again = partial(_get_rebuild_command, "--until=shards")
    for flag in ("--dry-run", "--runner=in-process"):
        subject, peer_calls = (
            Command(partial(_get_rebuild_command, flag), False),
            {"build": Command(build_again, False)},
        )
        yield BenchmarkRow(f"build {flag}", corpora, subject, peer_calls)
    yield BenchmarkRow(
        "compare-tokenizers",
        corpora,
        Command(lambda corpus, _: [*CORPUSMILL, "compare-tokenizers", corpus, "--text", _get_text_path(corpus)]),
        {
            "tokenizers": Command(
                lambda corpus, _: [sys.executable, "-c", _COUNT_TOKENS, corpus, _get_text_path(corpus)]
            )
        },
    )
    baseline = Command(lambda corpus, _: [sys.executable, "-c", _READ_DOCUMENTS, corpus], warm_up=False)
    for name, build_arguments in {
        "stats": lambda corpus, _: [*CORPUSMILL, "stats", corpus],
        "sample": lambda corpus, _: [*CORPUSMILL, "sample", corpus],
        "explain": lambda corpus, _: [*CORPUSMILL, "explain", corpus, "https://site7.example/page"],
        "verify": lambda corpus, _: [*CORPUSMILL, "verify", corpus],
        "export-data": lambda corpus, output_directory: [
            *CORPUSMILL,
            "export-data",
            corpus,
            "--format",
            "megatron",
            "--out",
            output_directory,
        ],
    }.items():
        yield BenchmarkRow(
            name, corpora, Command(build_arguments, warm_up=False), {"pyarrow reading its documents": baseline}
        )


def _list_build_rows(context: BenchmarkContext) -> Iterator[BenchmarkRow]:
    python, lid, crawl = context.pythons["peer"], context.options["lid"], context.options["crawl"]

    def list_crawls() -> dict[str, Path]:
        directories = {label: path.parent for label, path in inputs.write_pages(context).items()}
        return dict(list(directories.items())[:1]) | {crawl.name: crawl} if crawl else directories

    for extractor in build.PEER_SCRIPTS:
        peer_command = Command(partial(build.get_peer_command, python, lid, extractor), False, bool(python and lid))
        name = f"datatrove with {extractor}"
        yield BenchmarkRow(f"build beside {name}", list_crawls, Command(build.get_build_command), {name: peer_command})
