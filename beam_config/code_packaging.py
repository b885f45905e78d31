"""Packages our code, the user's and their libraries for the workers, from what is installed here.

Nothing is built or downloaded, so a checkout and an installed wheel give the same result, and workers get our
versions. `modules` are the top-level modules that a build needs besides ours: a store's client, and the imports of a
user's code.
"""

import base64
import functools
import hashlib
import importlib.metadata
import importlib.util
import io
import pkgutil
import platform
import re
import struct
import sys
import sysconfig
import tarfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import corpusmill
from corpusmill.beam_config.job import create_worker_variables
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.atomic_output import replace_file
from corpusmill.corpus.storage.cache import get_cache_directory

_COMPILED_SUFFIXES = (".pyc", ".nbi", ".nbc")
_CACHE_TAG = sys.implementation.cache_tag
_RETENTION_SECONDS = 7 * 24 * 3600  # until then, a running job may still be sending an older archive to new executors
_GLIBC_MINOR_BY_LEGACY_TAG = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


def write_code_archive(path: Path, modules: Iterable[str]) -> Path:
    """Writes the code as a tar file at `path`, with compiled kernels, which a worker with the same CPU can reuse."""
    _write_tar(path, _list_code_files(modules))
    return path


def get_libraries_archive(modules: Iterable[str]) -> Path:
    """Returns a tar file of every library that workers need. It is large, so it is cached until one of them changes."""
    libraries = _resolve_requirements(_list_requirements(modules))
    identity = [
        sys.version,
        _CACHE_TAG,
        sysconfig.get_platform(),
        *(library.read_text("RECORD") or "" for library in libraries),
    ]
    path = (
        get_cache_directory() / "spark" / f"libraries-{hashlib.sha256(''.join(identity).encode()).hexdigest()[:16]}.tar"
    )
    if not path.exists():
        with replace_file(path) as partial_path:
            _write_tar(partial_path, (pair for library in libraries for pair in _list_library_files(library)))
    path.touch()
    for other in path.parent.glob("libraries-*.tar"):
        if other.stat().st_mtime < time.time() - _RETENTION_SECONDS:
            other.unlink(missing_ok=True)
    return path


def measure_libraries(modules: Iterable[str]) -> int:
    """Returns the size in bytes of the files that `get_libraries_archive` would hold."""
    libraries = _resolve_requirements(_list_requirements(modules))
    return sum(path.stat().st_size for library in libraries for path, _ in _list_library_files(library))


def find_min_glibc(modules: Iterable[str]) -> tuple[int, int] | None:
    """Returns the oldest glibc that the libraries run on, by their wheels' tags, or None if none of them needs one."""
    libraries = _resolve_requirements(_list_requirements(modules))
    minor = max(_parse_min_glibc_minor(library.read_text("WHEEL") or "") for library in libraries)
    return (2, minor) if minor else None


def _parse_min_glibc_minor(wheel_metadata: str) -> int:
    minors = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", wheel_metadata)]
    minors += [minor for tag, minor in _GLIBC_MINOR_BY_LEGACY_TAG.items() if f"{tag}_" in wheel_metadata]
    if not minors and "-linux_" in wheel_metadata and (libc := platform.libc_ver())[0] == "glibc":
        return int(libc[1].split(".")[1])  # it was compiled on this machine
    return min(minors, default=0)


def write_wheel(directory: Path, modules: Iterable[str], pin_libraries: bool) -> Path:
    """Writes the code as a wheel in `directory`. With `pin_libraries`, it requires the versions installed here."""
    name = f"corpusmill-{corpusmill.__version__}"
    metadata = ["Metadata-Version: 2.1", "Name: corpusmill", f"Version: {corpusmill.__version__}"]
    for library in _resolve_requirements(_list_requirements(modules), leaves={"apache-beam"}) if pin_libraries else ():
        metadata.append(f"Requires-Dist: {library.name}=={library.version.partition('+')[0]}")
    files = {
        archive_name: path.read_bytes()
        for path, archive_name in _list_code_files(modules)
        if path.suffix not in _COMPILED_SUFFIXES
    }
    # Python runs this line as it starts. NumPy reads its thread count on import, which precedes that of our modules.
    files["corpusmill-environment.pth"] = f"import os; os.environ.update({create_worker_variables()!a})\n".encode()
    files[f"{name}.dist-info/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{name}.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [
        f'"{archive_name}",sha256={_compute_record_digest(content)},{len(content)}\n'
        for archive_name, content in files.items()
    ]
    files[f"{name}.dist-info/RECORD"] = "".join([*record, f"{name}.dist-info/RECORD,,\n"]).encode()
    with zipfile.ZipFile(path := directory / f"{name}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for archive_name, content in files.items():
            wheel.writestr(archive_name, content)
    return path


def _compute_record_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _write_tar(path: Path, files: Iterable[tuple[Path, str]]) -> None:
    """Writes `files`, with the bytecode that is cached here, or else every worker would compile all that it imports."""
    with tarfile.open(path, "w", dereference=True) as archive:
        for source, name in files:
            if source.suffix != ".pyc" or source.parent.name != "__pycache__":
                archive.add(source, name, recursive=False)
            if source.suffix == ".py" and (bytecode := _read_unchecked_bytecode(source)):
                member = tarfile.TarInfo(str(Path(name).parent / "__pycache__" / f"{source.stem}.{_CACHE_TAG}.pyc"))
                member.size = len(bytecode)
                archive.addfile(member, io.BytesIO(bytecode))


def _read_unchecked_bytecode(source: Path) -> bytes | None:
    """Returns the cached bytecode of `source` as an unchecked pyc (PEP 552), or None if it is missing or stale.

    An ordinary pyc is valid only for the source's modification time, which Spark does not restore when it unpacks.
    """
    try:
        bytecode = Path(importlib.util.cache_from_source(str(source), optimization="")).read_bytes()
    except OSError:
        return None
    status, magic = source.stat(), importlib.util.MAGIC_NUMBER
    if bytecode[:16] != struct.pack("<4sIII", magic, 0, int(status.st_mtime) % 2**32, status.st_size):
        return None
    return struct.pack("<4sI8x", magic, 1) + bytecode[16:]


def _list_code_files(modules: Iterable[str]) -> Iterator[tuple[Path, str]]:
    """Yields the path and archive name of each file of ours, and of those `modules` that no package index has."""
    package_root = Path(corpusmill.__file__).parent
    yield package_root / "__init__.py", "corpusmill/__init__.py"
    bundled_packages = [
        f"corpusmill.{module.name}" for module in pkgutil.iter_modules([str(package_root)]) if module.name != "trainer"
    ]
    for name in [*bundled_packages, *(module for module in modules if not _is_from_index(module))]:
        if (spec := importlib.util.find_spec(name)) is None:
            continue  # an optional import of the user's
        archive_path = name.replace(".", "/")
        if spec.submodule_search_locations is None and spec.origin:
            yield Path(spec.origin), str(Path(archive_path).with_name(Path(spec.origin).name))
        for directory in spec.submodule_search_locations or ():
            for path in sorted(Path(directory).rglob("*")):
                if path.is_file() and not any(part.startswith(".") for part in path.relative_to(directory).parts):
                    yield path, f"{archive_path}/{path.relative_to(directory)}"


@functools.cache
def _get_distributions_by_module() -> dict[str, list[str]]:
    return dict(importlib.metadata.packages_distributions())


def _is_from_index(module: str) -> bool:
    """Returns whether `module` came from a package index. If not, pip would find an unrelated package or none."""
    names = _get_distributions_by_module().get(module, [])
    return bool(names) and not any(importlib.metadata.distribution(n).read_text("direct_url.json") for n in names)


def _list_requirements(modules: Iterable[str]) -> Iterator[Requirement]:
    yield from _list_dependencies(importlib.metadata.distribution("corpusmill"), set())
    for module in modules:
        for name in _get_distributions_by_module().get(module, []):
            is_copied = not _is_from_index(module)
            yield from (
                _list_dependencies(importlib.metadata.distribution(name), set()) if is_copied else [Requirement(name)]
            )


def _list_dependencies(library: Distribution, extras: set[str]) -> Iterator[Requirement]:
    for requirement in map(Requirement, library.requires or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ["", *extras]):
            yield requirement


def _resolve_requirements(requirements: Iterable[Requirement], leaves: Iterable[str] = ()) -> list[Distribution]:
    distributions: dict[str, Distribution] = {}
    pending, seen = list(requirements), set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name != "corpusmill" and (name, *sorted(requirement.extras)) not in seen:
            seen.add((name, *sorted(requirement.extras)))
            try:
                distributions[name] = importlib.metadata.distribution(name)
            except importlib.metadata.PackageNotFoundError:
                raise UserError(f"the workers need {name}, which is not installed here; install it") from None
            pending += [] if name in leaves else _list_dependencies(distributions[name], requirement.extras)
    return [distributions[name] for name in sorted(distributions)]


def _list_library_files(library: Distribution) -> Iterator[tuple[Path, str]]:
    if library.files is None:
        raise UserError(f"{library.name} does not list its files, so it cannot be sent; install it with uv or pip")
    for file in library.files:
        if file.parts[0] != ".." and (path := Path(str(file.locate()))).is_file():
            yield path, str(file)
