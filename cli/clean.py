"""Delete a build's intermediate files, and keep the corpus."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `corpusmill clean`."""
    parser.epilog = "Afterwards the same build is still up to date, but a changed one starts from the beginning."
    parser.add_argument("corpus", metavar="DIR", help="a finished build; may be s3:// or gs://")
    parser.add_argument("--unfinished", action="store_true", help="also discard the work of a stopped build or a job")


def run(args: argparse.Namespace) -> None:
    """Runs `corpusmill clean`."""
    from corpusmill.pipelines.cleaning import clean_corpus

    freed = clean_corpus(args.corpus, unfinished=args.unfinished)
    print(f"freed {freed.bytes / 1e6:,.1f} MB in {freed.files:,} intermediate files")
    if freed.files and args.corpus.startswith("gs://"):
        print("If the bucket has soft delete, which is the default, they are billed for another 7 days.")
