"""CSV with any separator.

DuckDB sniffs the dialect and reads a regular file. It refuses ragged rows and mixed line ends
(its lenient mode shifts and drops cells in silence), and it does not number lines. For those,
and to copy rows as they are, the standard library's reader walks the same dialect.
"""

import csv
import glob
import io
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from kmc.errors import InputError
from kmc.read.files import File

Fit = Callable[[Sequence[str]], int]
Refuse = Callable[[str, str], None]  # takes a place and a cause

BATCH_ROWS = 1 << 17
_HEAD_ROWS = 50  # how far down the header may be
_UNDECODED = re.compile("[\udc80-\udcff]")
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


class Irregular(Exception):
    """The file has to be read again, with `careful` set."""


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
        self.careful = not file.is_utf8 or file.compression == "bz2"
        sniffed, self._escape = _sniff(file, separator)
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
        dialect: dict[str, Any] = {
            "delimiter": separator,
            "escapechar": "\\" if self._escape == "\\" else None,
            "skipinitialspace": True,
        }
        lines: list[str] = []

        def noted() -> Iterator[str]:
            for line in text:
                lines.append(line)
                yield line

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
        options = {
            "auto_detect": False,
            "header": False,
            "hive_partitioning": False,
            "buffer_size": 1 << 22,
            "skiprows": max(0, self._skip - 1),
            "sep": self.separator,
            "quotechar": '"',
            "escapechar": self._escape,
            "compression": self.file.compression or "none",
            "columns": {f"c{at}": "VARCHAR" for at in range(len(self.columns))},
        }
        try:
            with _connect() as database:
                table = database.read_csv(glob.escape(str(self.file.path)), **options)  # type: ignore[arg-type]
                chosen = table.select(*(f"c{at}" for at in self._used))
                header_is_due = self.header is not None
                for batch in chosen.to_arrow_reader(BATCH_ROWS):
                    if header_is_due:  # proof that DuckDB skipped the lines that were meant
                        if (
                            _trimmed([str(cell[0].as_py() or "") for cell in batch.columns])
                            != names
                        ):
                            raise Irregular
                        batch, header_is_due = batch.slice(1), False
                    if _may_hold_non_data(batch, names):
                        raise Irregular
                    yield batch
                if header_is_due:
                    raise Irregular
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError):
            raise Irregular from None


def _header(head: list[Row], width: int, header: bool | None, fit: Fit) -> Row | None:
    """The first row that fits best. Where there may be none, it has to look the part."""
    if not head or header is False:
        return None
    best = max(head, key=lambda row: (fit(row.cells), len(row.cells) >= width))
    filled = [sum(map(bool, _trimmed(row.cells))) for row in head if row.line <= best.line]
    under_titles = max(filled[:-1], default=0) < filled[-1]
    return best if header or (fit(best.cells) and under_titles) else None


def _connect() -> duckdb.DuckDBPyConnection:
    """Without extensions DuckDB cannot reach the network. It writes no files either."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    return database.execute("SET enable_progress_bar = false")  # it would draw on standard output


def _sniff(file: File, separator: str | None) -> tuple[str, str]:
    """The separator and the character that escapes a quote, from the top of the file."""
    lines = [line for line in file.head().splitlines() if line.strip()]
    given = "" if separator is None else f", sep=chr({ord(separator)})"
    with tempfile.TemporaryDirectory(prefix="kmc-") as folder, _connect() as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("\n".join([*(lines[:-1][:200] or lines), ""]), "utf-8", "replace")
        for leniency in ("", ", null_padding=true, strict_mode=false"):
            with suppress(duckdb.Error):
                [(found, escape, width)] = database.sql(
                    "SELECT Delimiter, Escape, len(Columns) FROM sniff_csv("
                    f"{duckdb.ConstantExpression(str(sample))}, all_varchar=true{given}{leniency})"
                ).fetchall()
                if width > 1:
                    return found, "\\" if escape == "\\" else '"'
    return separator or ",", '"'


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


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]
