"""`corpusmill build` beside datatrove's FineWeb recipe, from the same WARC files to GPT-2 tokens.

    python benchmarks/build.py CRAWL --peer PYTHON_WITH_DATATROVE --lid lid.176.ftz

Both keep English, apply the Gopher, C4 and FineWeb rules, dedup, mask addresses and tokenize, with no classifier.
Ours also holds out validation documents and writes its report. Each is timed as a whole process.
"""

import argparse
import gzip
import json
import statistics
import tempfile
from pathlib import Path

from processes import CORPUSMILL, measure_command

FINEWEB_FILTERS = ["garbled", "plain_text", "gopher_repetition", "gopher_quality", "c4", "fineweb", "pii"]
PEER_SCRIPTS = {
    "trafilatura": Path(__file__).with_name("datatrove_fineweb.py"),
    "resiliparse": Path(__file__).with_name("datatrove_resiliparse.py"),
}


def get_build_command(crawl: Path, output_directory: Path, workers: int = 2) -> list[object]:
    """Writes the recipe beside `output_directory`, and returns the command that builds it."""
    sources = {"crawl": {"paths": [f"{crawl.resolve()}/*.warc.gz"], "filters": FINEWEB_FILTERS}}
    recipe = {"languages": ["en"], "sources": sources, "tokenizer": {"pretrained": "openai-community/gpt2"}}
    recipe |= {"steps": ["dedup"], "annotations": False}
    recipe_path = output_directory.with_name("recipe.yaml")
    recipe_path.write_text(json.dumps(recipe))
    return [*CORPUSMILL, "build", recipe_path, "--out", output_directory, "--workers", workers]


def get_peer_command(
    python: str, lid: str, extractor: str, crawl: Path, output_directory: Path, workers: int = 2
) -> list[object]:
    return [python, PEER_SCRIPTS[extractor], crawl, output_directory, "--lid", lid, "--workers", workers]


def print_result(name: str, seconds: float, peak_bytes: int, documents: int, tokens: int) -> None:
    print(
        f"{name:11}{seconds:7.1f} s  {peak_bytes / 1e9:5.2f} GB  {documents:,} documents  {tokens:,} tokens", flush=True
    )


def time_build(scratch: Path, args: argparse.Namespace) -> tuple[float, int]:
    """Returns the median seconds of three builds, and the token count.

    An earlier build compiles the kernels and downloads the vocabulary.
    """
    output_directories = [scratch / f"ours-{index}" for index in range(4)]
    runs = [
        measure_command(*get_build_command(args.crawl, output_directory, args.workers))
        for output_directory in output_directories
    ][1:]
    statistics_json = measure_command(*CORPUSMILL, "stats", output_directories[-1], "--json").output
    crawl = json.loads(statistics_json)["sources"]["crawl"]
    seconds = statistics.median(run.seconds for run in runs)
    print_result("corpusmill", seconds, max(run.peak_bytes for run in runs), crawl["kept"], crawl["tokens"])
    print(f"  {crawl['read']:,} pages; runs of {', '.join(f'{run.seconds:.1f}' for run in runs)} s")
    print(f"  {(output_directories[-1] / '.corpusmill-build/timings.json').read_text()}", flush=True)
    return seconds, crawl["tokens"]


def time_peer(scratch: Path, extractor: str, args: argparse.Namespace) -> tuple[float, int]:
    """Returns the seconds of one run of datatrove with `extractor`, and its token count."""
    output_directory = scratch / extractor
    run = measure_command(*get_peer_command(args.peer, args.lid, extractor, args.crawl, output_directory, args.workers))
    documents = sum(
        gzip.decompress(path.read_bytes()).count(b"\n") for path in output_directory.glob("documents/*.jsonl.gz")
    )
    # Two bytes a token, and a separator after each document, which our shards leave to the loader.
    tokens = sum(path.stat().st_size for path in output_directory.glob("tokens/*.ds")) // 2 - documents
    print_result("datatrove", run.seconds, run.peak_bytes, documents, tokens)
    print(f"  {run.output.splitlines()[-1]}")
    return run.seconds, tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("crawl", type=Path, help="a directory of .warc.gz files, such as make_crawl.py writes")
    parser.add_argument("--peer", help="a Python that has datatrove; without it only ours is timed")
    parser.add_argument("--extractors", nargs="+", choices=PEER_SCRIPTS, default=PEER_SCRIPTS, help="the peer's")
    parser.add_argument("--lid", help="fastText's language model, for the peer")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    if args.peer and not args.lid:
        parser.error("--peer needs --lid")
    with tempfile.TemporaryDirectory() as scratch:
        seconds, tokens = time_build(Path(scratch), args)
        for extractor in args.extractors if args.peer else ():
            peer_seconds, peer_tokens = time_peer(Path(scratch), extractor, args)
            print(
                f"{peer_seconds / seconds:.1f}x as fast as datatrove with {extractor}, "
                f"with {tokens / peer_tokens:.1%} of its tokens"
            )


if __name__ == "__main__":
    main()
