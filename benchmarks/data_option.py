"""The --data option of every script that reads the public data."""

import argparse
from pathlib import Path

DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


def add_data_option(parser: argparse.ArgumentParser) -> None:
    """Adds --data to `parser`."""
    parser.add_argument(
        "--data",
        type=Path,
        default=DEFAULT_DATA_DIRECTORY,
        help="the directory that benchmarks/download_data.py writes (default: ../shared/data, beside the checkout)",
    )
