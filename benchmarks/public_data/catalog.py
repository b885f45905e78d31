"""The files of catalog.yaml: how each is created, and what it must contain."""

import hashlib
import pkgutil
from collections.abc import Iterator
from compression import zstd
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.atomic_output import stage_file
from public_data.downloads import Snapshot, download_file
from public_data.row_files import Row, compute_column_digest, read_rows, select_rows, write_rows

CATALOG_PATH = Path(__file__).with_name("catalog.yaml")


@dataclass(frozen=True)
class CopiedFile:
    """A file that is downloaded unchanged."""

    path: str
    source: str
    licence: str
    sha256: str

    def create(self, data_directory: Path) -> None:
        """Downloads the file into `data_directory`."""
        download_file(self.source, data_directory / self.path)

    def verify(self, data_directory: Path) -> None:
        """Raises UserError if the file in `data_directory` has another digest."""
        actual = hashlib.sha256((data_directory / self.path).read_bytes()).hexdigest()
        if actual != self.sha256:
            raise _create_mismatch_error(data_directory / self.path, f"sha256={actual}, expected {self.sha256}")


@dataclass(frozen=True)
class ConvertedFile:
    """A file of rows, which a converter reads from a GitHub repository at each of `commits`."""

    path: str
    source: str
    licence: str
    commits: list[str]
    converter: str  # module.function, in this package
    row_count: int
    column_digests: dict[str, str]
    options: dict[str, Any] = field(default_factory=dict)  # the converter's keyword arguments
    selection: str | None = None  # a file beside the catalog, with the key digests of the rows to keep, in order

    def create(self, data_directory: Path) -> None:
        """Downloads and converts the rows, and writes them into `data_directory`."""
        key_digests = self.read_selection()
        try:
            candidates = self._generate_rows(data_directory / "downloads" / self.source.rpartition("/")[2])
            rows = select_rows(candidates, key_digests) if key_digests else list(candidates)
        except (FileNotFoundError, LookupError, ValueError, zstd.ZstdError) as error:
            raise UserError(f"{self.source} is not in the layout that {self.converter} reads: {error!r}") from error
        if not rows:
            raise UserError(f"{self.converter} found none of the {self.row_count} expected rows in {self.source}")
        with stage_file(data_directory / self.path) as staged_path:
            write_rows(staged_path, rows)

    def read_selection(self) -> list[str]:
        """Returns the key digests of the rows to keep, or no digests if all rows are kept."""
        return (CATALOG_PATH.parent / self.selection).read_text().split() if self.selection else []

    def verify(self, data_directory: Path) -> None:
        """Raises UserError if the file in `data_directory` has another row count, or other values in a column."""
        path = data_directory / self.path
        try:
            rows = read_rows(path)
        except (OSError, ValueError, zstd.ZstdError) as error:
            raise UserError(f"cannot read {path} ({error}); delete it and run the same command again") from error
        if len(rows) != self.row_count:
            raise _create_mismatch_error(path, f"{len(rows)} rows, expected {self.row_count}")
        differences = [
            f"digest {actual} in column '{column}', expected {expected}"
            for column, expected in self.column_digests.items()
            if (actual := compute_column_digest(rows, column)) != expected
        ]
        if differences:
            raise _create_mismatch_error(path, "; ".join(differences))

    def _generate_rows(self, download_directory: Path) -> Iterator[Row]:
        convert_snapshot = pkgutil.resolve_name(f"{__package__}.{self.converter}")
        for commit in self.commits:
            yield from convert_snapshot(Snapshot(self.source, commit, download_directory), **self.options)


type DataFile = CopiedFile | ConvertedFile


def load_catalog() -> list[DataFile]:
    """Returns the files that catalog.yaml lists."""
    entries = yaml.safe_load(CATALOG_PATH.read_bytes())
    return [(ConvertedFile if "converter" in entry else CopiedFile)(path, **entry) for path, entry in entries.items()]


def _create_mismatch_error(path: Path, difference: str) -> UserError:
    return UserError(
        f"{path} has {difference}. The file is kept, but figures from it can differ from the published ones; "
        "delete it to create it again"
    )
