"""Downloads the public data that the benchmarks and tools/train_* read, converts it, and verifies it.

    python benchmarks/download_data.py [--data DIRECTORY] [PATTERN ...]

public_data/catalog.yaml has each file's source, licence, row count and digests. Each file is compared with those, which
are of the data that gave the published figures. A rerun verifies the files that exist, and downloads only what is
missing. DIRECTORY/downloads holds the unconverted files, and can be deleted afterwards.

The pages and texts belong to their publishers. Expect spam, adult text and real contact details in them.

It has run only against a local stand-in for the servers. It does not download these, which some benchmarks read:

    archives/      all but cc-2015-11-b
    more-pages/    cleaneval and technical
    tasks/         all but lambada and sst2
    text/          aozora, cc-2019-30-dolma, cc-2025-snippets, contact-pages, hplt2-en-zh-ja and ja-web-good-bad
"""

import argparse
import sys
from fnmatch import fnmatch

from data_option import add_data_option
from public_data.catalog import DataFile, load_catalog

from corpusmill.corpus.errors import UserError


def select_files(catalog: list[DataFile], patterns: list[str]) -> list[DataFile]:
    """Returns the files whose path matches one of `patterns`."""
    for pattern in patterns:
        if not any(fnmatch(file.path, pattern) for file in catalog):
            raise UserError(f"the pattern '{pattern}' matches none of: {', '.join(file.path for file in catalog)}")
    return [file for file in catalog if any(fnmatch(file.path, pattern) for pattern in patterns)]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="the files to get, such as 'pages/*' (default: all)")
    add_data_option(parser)
    args = parser.parse_args(arguments)
    try:
        files = select_files(load_catalog(), args.patterns)
    except UserError as error:
        parser.error(str(error))

    failed_paths = []
    for file in files:
        print(f"{file.path}\n  source: {file.source}\n  licence: {file.licence}", flush=True)
        try:
            if not (args.data / file.path).exists():
                file.create(args.data)
            file.verify(args.data)
        except UserError as error:
            print(f"  FAILED: {error}")
            failed_paths.append(file.path)
        else:
            print("  verified")
    print(f"{len(files) - len(failed_paths)} of {len(files)} files are verified in {args.data}")
    if failed_paths:
        print(f"Missing or different: {', '.join(failed_paths)}", file=sys.stderr)
    return 1 if failed_paths else 0


if __name__ == "__main__":
    sys.exit(main())
