"""Check every file of a corpus against its manifest."""

import argparse

from corpusmill.cli.terminal import escape_control_characters, print_message
from corpusmill.corpus.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `corpusmill verify`."""
    parser.add_argument("corpus", metavar="DIR", help="a finished build; may be s3:// or gs://")


def run(args: argparse.Namespace) -> None:
    """Runs `corpusmill verify`."""
    from corpusmill.corpus.verification import verify_corpus

    verification = verify_corpus(args.corpus)
    for path in verification.unlisted:
        print_message(f"warning: {path} is not part of the corpus")
    for path, error in verification.faults.items():
        print(escape_control_characters(f"{path} {error}"))
    if verification.faults:
        raise UserError(
            f"{len(verification.faults):,} of the {verification.files:,} files of {args.corpus} failed, "
            f"{next(iter(verification.faults))} first; copy them again, "
            "or delete them and run the same `corpusmill build`"
        )
    print(f"all {verification.files:,} files ({verification.bytes / 1e6:,.1f} MB) match the manifest")
