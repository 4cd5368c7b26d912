"""From a path, a pattern, a folder or standard input to local files of a known format."""

import codecs
import glob
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Literal

import pyarrow as pa

from kmc.errors import InputError

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}
_LOG_NAME = re.compile(
    r"(?!\.|_).*?(\.(csv|tsv|txt|dat|log|jsonl?|ndjson|parquet|pq|gz|zst|bz2)|^[^.]*)", re.I
)
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')


@dataclass(frozen=True)
class File:
    name: str  # as the user knows it
    path: Path  # absolute, so never taken for a URL
    encoding: str

    @property
    def compression(self) -> str | None:
        start = self._start()
        return next(
            (name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None
        )

    def format(self) -> Literal["parquet", "json", "delimited"]:
        start = self._start()
        if start == b"PAR1":
            return "parquet"
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.name} is a spreadsheet or a zip archive: save it as CSV")
        named = re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", self.name, re.IGNORECASE)
        return "json" if named or _JSON.match(self.head()) else "delimited"

    def has_mark(self) -> bool:
        """Whether it starts with UTF-8's byte-order mark, which spreadsheets rely on."""
        return self._start().startswith(codecs.BOM_UTF8)

    def head(self) -> str:
        with self.text() as text:
            return text.read(1 << 16)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The decompressed text with its line ends as they are.

        Bytes that are not of the encoding become lone surrogates, which no valid text holds.
        """
        encoding = "utf-8-sig" if self.is_utf8 else self.encoding
        try:
            with pa.input_stream(self.path, self.compression, 1 << 20) as stream:
                yield io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read {self.name}: {error}") from None

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name.startswith("utf-8")

    def _start(self) -> bytes:
        try:
            with self.path.open("rb") as stream:
                return stream.read(4)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None


def find_files(source: str | os.PathLike[str], encoding: str) -> list[File]:
    """The files that a source names, in the order of their names."""
    name = os.fspath(source)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown user)
    if name == "-":
        return [File("standard input", Path(_spooled(name).name), encoding)]
    if name and os.path.exists(path):  # noqa: PTH110 (pathlib's raises on an overlong name)
        if not (path.is_file() or path.is_dir()):
            return [File(name, Path(_spooled(name).name), encoding)]
        matches = [path]
    elif re.match(r"\w{2,}:/", name):
        raise InputError(f"{name} is a URL: download it first, or pipe it to standard input (-)")
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        if not name or not matches:
            raise InputError(f"{name or repr(name)}: no such file")
    found = {one for match in matches for one in (_within(match) if match.is_dir() else [match])}
    if not found:
        raise InputError(f"{name} holds no CSV, Parquet or JSON file")
    return [File(str(one), one.absolute(), encoding) for one in sorted(found, key=_natural)]


def paths_of(source: object) -> Iterator[Path]:
    """The files behind a source or a list of sources. A frame has none."""
    if isinstance(source, list | tuple):
        for part in source:
            yield from paths_of(part)
    elif isinstance(source, str | os.PathLike):
        yield from (file.path for file in find_files(source, "utf-8"))


def check_no_input(out: Path, sources: object) -> None:
    """Raises InputError if writing `out` would destroy one of the sources."""
    if out.exists() and any(map(out.samefile, paths_of(sources))):
        raise InputError(f"{out} is one of the inputs: write to another file")


def _within(folder: Path) -> Iterator[Path]:
    """The logs in a folder, without the hidden files and markers that export jobs leave."""
    try:
        entries = list(folder.iterdir())
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir() and not entry.name.startswith((".", "_")):
            yield from _within(entry)
        elif _LOG_NAME.fullmatch(entry.name) and entry.is_file():
            yield entry


def _natural(path: Path) -> list[str]:
    """Sorts part-2 before part-10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)]


@cache
def _spooled(name: str) -> IO[bytes]:
    """A copy of a pipe, which can be read only once. It is removed when the process ends."""
    copy = tempfile.NamedTemporaryFile(prefix="kmc-")  # noqa: SIM115
    try:
        if name == "-":
            shutil.copyfileobj(sys.stdin.buffer, copy)
        else:
            with Path(name).open("rb") as pipe:
                shutil.copyfileobj(pipe, copy)
        copy.flush()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    return copy
