"""Downloads a URL, or a GitHub repository's files at one commit. Each is downloaded once."""

import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.atomic_output import stage_file
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.storage.remote import open_remote_file


def download_file(url: str, path: Path) -> Path:
    """Downloads `url` to `path`, unless that exists, and returns `path`."""
    if not path.exists():
        with (
            stage_file(path) as staged_path,
            open_remote_file(InputFile(url, url, size=0, version="")) as response,
            staged_path.open("wb") as output,
        ):
            shutil.copyfileobj(response, output)
    return path


@dataclass(frozen=True)
class Snapshot:
    """A GitHub repository at one commit."""

    repository_url: str
    commit: str
    download_directory: Path

    def read_file(self, path: str) -> bytes:
        """Returns one file, without downloading the repository's others."""
        url = f"{self.repository_url}/raw/{self.commit}/{path}"
        return download_file(url, self.download_directory / self.commit / path).read_bytes()

    def read_text(self, path: str) -> str:
        """Returns one UTF-8 file, with LF line endings."""
        return self.read_file(path).decode().replace("\r\n", "\n")

    @contextmanager
    def open_archive(self) -> Iterator[zipfile.Path]:
        """Yields the repository's root directory, inside its ZIP archive. No member is extracted to disk."""
        url = f"{self.repository_url}/archive/{self.commit}.zip"
        path = download_file(url, self.download_directory / f"{self.commit}.zip")
        try:
            with zipfile.ZipFile(path) as archive:
                yield zipfile.Path(archive) / archive.namelist()[0].partition("/")[0]
        except zipfile.BadZipFile as error:
            raise UserError(f"{path} is corrupt ({error}); delete it and run the same command again") from None
