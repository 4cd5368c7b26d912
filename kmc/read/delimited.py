"""CSV with any separator, as rows of text under a header.

DuckDB reads a regular file. It cannot number lines or copy them as they are, and it refuses ragged
rows and mixed line ends. For those, the standard library's reader walks the same dialect.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kmc.errors import InputError
from kmc.read import duck
from kmc.read.duck import BATCH_ROWS, Irregular
from kmc.read.files import File

Fit = Callable[[Sequence[str]], int]
Refuse = Callable[[str, str], None]  # takes a place and a cause

_HEAD_ROWS = 50  # how far down the header may be
_UNDECODED = re.compile("[\udc80-\udcff]")
_DIGIT = re.compile(r"\d")
_BACKSLASH = re.compile(r'\\(["\\]?)')
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


class Row(NamedTuple):
    line: int  # where it starts
    cells: list[str]
    text: str  # as in the file, line end included
    problem: str | None = None


class Delimited:
    """A delimited file whose cells are all text. Blank rows and repeated headers are no rows."""

    def __init__(
        self,
        file: File,
        separator: str | None,
        header: bool | None,
        fit: Fit,
    ) -> None:
        """`fit` rates cells as a header, and with `header` None decides if there is one."""
        self.file = file
        self.name = file.name
        sniffed, self._escape = duck.sniff(file, separator)
        # Untidy rows can mislead the sniffer, so its answer has to give the best header.
        heads = {one: self._head(one) for one in separator or dict.fromkeys(sniffed + ",\t;|")}
        self.separator, head = max(
            heads.items(), key=lambda pair: max((fit(row.cells) for row in pair[1]), default=0)
        )
        if head and (_UNDECODED.search(head[0].text) or "\0" in head[0].text):
            raise InputError(f"{self.name} is not {file.encoding} text: give its --encoding")
        width = Counter(len(row.cells) for row in head).most_common(1)[0][0] if head else 0
        self.header = _header(head, width, header, fit)
        self._names = [cell.strip() for cell in self.header.cells] if self.header else [""] * width
        self._needed = max((at + 1 for at, name in enumerate(self._names) if name), default=width)
        self.columns = [
            name if name and self._names.count(name) == 1 else f"{name} {at}".strip()
            for at, name in enumerate(self._names, 1)
        ]
        self._skip = self.header.line if self.header else 0
        self._used = list(range(len(self.columns)))
        self._strays = _data_above(self.header, head) if self.header else set()
        self.careful = bool(self._strays) or not file.is_utf8 or file.compression == "bz2"

    def describe(self) -> str:
        header = f"header on line {self.header.line}" if self.header else "no header"
        return f"text separated by {self.separator!r}, {header}"

    def batches(self, columns: Sequence[str], refuse: Refuse) -> Iterator[pa.RecordBatch]:
        """The sound rows; the others go to `refuse`. Raises Irregular, unless careful."""
        self._used = [self.columns.index(name) for name in columns]
        if not self.careful:
            yield from (batch.rename_columns(list(columns)) for batch in self._scan())
            return
        rows = self._sound_rows(refuse)
        while chunk := [row.cells for row in islice(rows, BATCH_ROWS)]:
            arrays = [pa.array([cells[at] for cells in chunk], pa.string()) for at in self._used]
            yield pa.record_batch(arrays, names=list(columns))

    def places(self, indexes: Sequence[int]) -> list[str]:
        """Where the rows at these ascending positions of `batches` are."""
        sound = islice(self._sound_rows(lambda *_: None), indexes[-1] + 1)
        wanted = set(indexes)
        return [f"{self.name}, line {row.line}" for at, row in enumerate(sound) if at in wanted]

    def _sound_rows(self, refuse: Refuse) -> Iterator[Row]:
        for row, is_data in self.everything():
            if is_data and row.problem:
                refuse(f"{self.name}, line {row.line}", row.problem)
            elif is_data:
                yield row

    def everything(self) -> Iterator[tuple[Row, bool]]:
        """All of the file in order, and whether each part is a row of data."""
        width, names = len(self.columns), self._names
        for row in self._all_rows():
            cells = row.cells
            if row.line in self._strays:
                yield row._replace(problem=f"data above the header on line {self._skip}"), True
                continue
            if row.line <= self._skip or not (row.problem or "".join(cells).strip()):
                yield row, False
                continue
            if row.problem:
                pass
            elif cells[0].strip("\ufeff ") == names[0] and names[1:] == _trimmed(cells[1:]):
                yield row, False
                continue
            elif len(cells) < self._needed or "".join(cells[width:]).strip():
                row = row._replace(problem=f"expected {width} cells, found {len(cells)}")
            else:
                cells += [""] * (width - len(cells))
                if not row.text.isascii() and any(_UNDECODED.search(cells[n]) for n in self._used):
                    row = row._replace(problem=f"not {self.file.encoding}: give the --encoding")
            yield row, True

    def _head(self, separator: str) -> list[Row]:
        rows = self._walk(separator, io.StringIO(self.file.head(), newline=""))
        return [row for row in islice(rows, _HEAD_ROWS) if "".join(row.cells).strip()]

    def _all_rows(self) -> Iterator[Row]:
        with self.file.text() as text:
            yield from self._walk(self.separator, text)

    def _walk(self, separator: str, text: Iterable[str]) -> Iterator[Row]:
        escapes = self._escape == "\\"
        dialect: dict[str, Any] = {
            "delimiter": separator,
            "escapechar": "\\" if escapes else None,
            "skipinitialspace": True,
        }
        lines: list[str] = []

        def noted() -> Iterator[str]:
            for line in text:
                lines.append(line)
                # A backslash that escapes nothing, as in \N, is itself.
                yield _BACKSLASH.sub(lambda m: "\\" + (m[1] or "\\"), line) if escapes else line

        start = 1
        try:
            for cells in csv.reader(noted(), **dialect):
                problem = _open_quote(lines, dialect) if len(lines) > 1 else None
                yield Row(start, cells, "".join(lines), problem)
                start += len(lines)
                lines.clear()
        except csv.Error as error:
            raise InputError(f"{self.name}, line {start}: {error}; is a quote open?") from None

    def _scan(self) -> Iterator[pa.RecordBatch]:
        names = [self._names[at] for at in self._used]
        skip, width = max(0, self._skip - 1), len(self.columns)
        header_is_due = self.header is not None
        for batch in duck.scan(self.file, self.separator, self._escape, skip, width, self._used):
            if header_is_due:  # proof that DuckDB skipped the lines that were meant
                if _trimmed([cell[0].as_py() or "" for cell in batch.columns]) != names:
                    raise Irregular
                batch, header_is_due = batch.slice(1), False
            if _may_hold_non_data(batch, names):
                raise Irregular
            yield batch
        if header_is_due:
            raise Irregular


def _header(head: list[Row], width: int, header: bool | None, fit: Fit) -> Row | None:
    """The first row that fits best. Where there may be none, it has to look the part."""
    if not head or header is False:
        return None
    best = max(head, key=lambda row: (fit(row.cells), len(row.cells) >= width))
    filled = [_filled(row.cells) for row in head if row.line <= best.line]
    under_titles = max(filled[:-1], default=0) < filled[-1]
    return best if header or (fit(best.cells) and under_titles) else None


def _data_above(header: Row, head: list[Row]) -> set[int]:
    """The lines over the header that are no title: as full as the rows below, and as numeric."""
    wide = [row for row in head if len(row.cells) == len(header.cells)]
    below = [row.cells for row in wide if row.line > header.line]
    numeric = [
        at for at, cells in enumerate(zip(*below, strict=True)) if all(map(_DIGIT.search, cells))
    ]
    fewest = min(map(_filled, below), default=_filled(header.cells))
    return {
        row.line
        for row in wide
        if row.line < header.line
        and _filled(row.cells) >= fewest
        and all(_DIGIT.search(row.cells[at]) for at in numeric)
    }


def _may_hold_non_data(batch: pa.RecordBatch, names: list[str]) -> bool:
    """Whether a row is blank, or repeats the header, as far as these columns show."""
    for at, name in enumerate(names):
        cells = pc.utf8_trim(batch.column(at), " \t\xa0\ufeff").fill_null("")
        batch = batch.filter(pc.or_(pc.equal(cells, ""), pc.equal(cells, name)))
    return len(batch) > 0


def _open_quote(lines: list[str], dialect: dict[str, Any]) -> str | None:
    """A cell may span lines, but a stray quote must not swallow the rows after it."""
    try:
        next(csv.reader(lines, strict=True, **dialect))
    except csv.Error:
        return f"a quote is not closed, which takes in the next {len(lines) - 1:,} lines"
    return None


def _filled(cells: list[str]) -> int:
    return sum(map(bool, _trimmed(cells)))


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]
