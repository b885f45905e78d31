"""Selects the corpus report or the training report for the given directories, and writes it."""

from collections.abc import Sequence
from pathlib import Path

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import MANIFEST
from corpusmill.corpus.report.corpus import render_corpus_report
from corpusmill.corpus.report.page import REPORT
from corpusmill.corpus.report.runs import METRICS, render_run_report
from corpusmill.corpus.storage.build_state import list_state_directories
from corpusmill.corpus.storage.directories import Directory, open_directory

COMPARISON = "comparison.html"


def write_report(folders: str | Path | Sequence[str | Path], out: str | Path | None = None) -> str:
    """Writes the HTML report on one corpus, or on one or several training runs.

    Args:
        folders: The directory of a corpus or a run, or those of several runs.
        out: An .html file, or a directory for report.html. By default the first of `folders`.

    Returns:
        The page's path or URL. For several runs its default name is comparison.html.
    """
    locations = wrap_in_list(folders)
    directories = list({str(directory): directory for directory in map(open_directory, locations)}.values())
    if not directories:
        raise UserError("give a corpus, or at least one training run, to report on")
    if len(directories) == 1 and _is_corpus(directories[0]):
        page = render_corpus_report(directories[0])
    else:
        page = render_run_report([_get_run_path(directory) for directory in directories])
    target, name = (
        (directories[0], REPORT if len(directories) == 1 else COMPARISON)
        if out is None
        else parse_output_location(str(out))
    )
    target.write(name, page)
    return f"{target}/{name}"


def _is_corpus(directory: Directory) -> bool:
    return MANIFEST in directory.list_names() or bool(list_state_directories(directory))


def _get_run_path(directory: Directory) -> Path:
    if _is_corpus(directory):
        raise UserError(f"{directory} is a corpus: report on it alone, or compare two with `corpusmill stats A B`")
    if directory.is_remote or not {METRICS, "run.json"} & set(directory.list_names()):
        raise UserError(
            f"{directory} is neither a local run, with {METRICS}, nor a corpus, with {MANIFEST}; "
            "give the --out folder of a `corpusmill train` or `corpusmill build`"
        )
    return Path(str(directory))


def parse_output_location(out: str) -> tuple[Directory, str]:
    """Returns a directory and a file name. Only an HTML name is a file, so no other type of file is overwritten."""
    if out.lower().endswith((".html", ".htm")):
        parent, slash, name = out.rpartition("/")
        return open_directory(parent or slash or "."), name
    directory = open_directory(out)
    if directory.get_size("") is not None:
        raise UserError(f"--out {out} is a file of another kind; give a folder, or a name that ends in .html")
    return directory, REPORT
