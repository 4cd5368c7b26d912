"""Open whatever holds rows: delimited text, JSON lines, Parquet, or a frame in memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from kmc.errors import InputError
from kmc.read.delimited import Delimited, Fit, Refuse
from kmc.read.duck import BATCH_ROWS
from kmc.read.files import File, find_files
from kmc.read.ids import as_text
from kmc.read.layout import Layout

Source = Any  # a path, a pattern, "-", a pandas, polars or Arrow frame, or a list of these


class Columnar:
    """Typed columns, from a Parquet file or a frame."""

    def __init__(self, name: str, columns: list[str], scan: Callable[[list[str]], Any]) -> None:
        self.name = name
        self.columns = columns
        self._scan = scan

    def describe(self) -> str:
        return "typed columns"

    def batches(self, columns: Sequence[str], refuse: Refuse) -> Iterator[pa.RecordBatch]:
        try:
            for batch in self._scan(list(columns)):
                yield batch.select(list(columns))
        except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
            raise InputError(f"cannot read {self.name}: {error}") from None

    def places(self, indexes: Sequence[int]) -> list[str]:
        return [f"{self.name}, row {index + 1}" for index in indexes]


class JsonLines:
    """One JSON object a line, or one array of objects."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.name = file.name

    def describe(self) -> str:
        return "JSON lines"

    def records(self) -> Iterator[tuple[str, int, bytes]]:
        """Each record, with the word for its place and its number."""
        with self.file.text() as text:
            lines = ((at, line) for at, line in enumerate(text, 1) if not line.isspace())
            first = next(lines, None)
            if first is None:
                return
            if first[1].lstrip().startswith("[") or first[1].strip() == "{":
                yield from self._document(first[1] + text.read())
                return
            for number, line in chain([first], lines):
                yield "line", number, line.lstrip("\ufeff").encode(errors="surrogateescape")

    def _document(self, text: str) -> Iterator[tuple[str, int, bytes]]:
        try:
            data = text.encode(errors="surrogateescape")
            records = msgspec.json.decode(data, type=list[msgspec.Raw])
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self.name} has neither one JSON object a line nor an array of them ({error})"
            ) from None
        for number, record in enumerate(records, 1):
            yield "record", number, msgspec.json.format(record, indent=-1)


Table = Delimited | Columnar


def open_all(
    source: Source, layout: Layout, header: bool | None, fit: Fit
) -> list[Table | JsonLines]:
    """The parts of a source, in order. `header` and `fit` are as for `Delimited`."""
    if isinstance(source, list | tuple) and not any(isinstance(one, dict) for one in source):
        return [part for one in source for part in open_all(one, layout, header, fit)]
    if not isinstance(source, str | os.PathLike):
        return [_frame(source)]
    parts: list[Table | JsonLines] = []
    for file in find_files(source, layout.encoding):
        match file.format():
            case "parquet":
                parts.append(_parquet(file))
            case "json":
                parts.append(JsonLines(file))
            case "delimited":
                parts.append(Delimited(file, layout.separator, header, fit))
    return parts


def _parquet(file: File) -> Columnar:
    from pyarrow import parquet

    def scan(columns: list[str]) -> Iterator[pa.RecordBatch]:
        with parquet.ParquetFile(file.path) as reader:
            yield from reader.iter_batches(BATCH_ROWS, columns=columns)

    try:
        return Columnar(file.name, parquet.read_schema(file.path).names, scan)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {file.name} as Parquet: {error}") from None


def _frame(frame: Any) -> Columnar:
    try:
        if hasattr(frame, "iloc") and hasattr(frame, "columns"):
            return _pandas(frame)
        if hasattr(frame, "collect"):  # a lazy polars frame
            frame = frame.collect()
        table = pa.Table.from_pylist(frame) if isinstance(frame, list) else pa.table(frame)
    except (TypeError, ValueError, AttributeError, OverflowError, pa.ArrowException) as error:
        raise InputError(
            f"expected a path or a pandas, polars or Arrow frame, but a {type(frame).__name__}"
            f" could not be read as one ({error})"
        ) from None
    return Columnar(
        "the frame", table.column_names, lambda names: table.select(names).to_batches(BATCH_ROWS)
    )


def _pandas(frame: Any) -> Columnar:
    """Converts only the columns that are read, since the others may hold anything."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = [str(name) for name in frame.columns]

    def convert(series: Any) -> pa.Array:
        with suppress(pa.ArrowException, OverflowError):
            array = pa.array(series, from_pandas=True)
            if not (pa.types.is_date(array.type) and series.dtype == object):  # may hold times too
                return array
        mixed = series.astype(object).fillna("")
        return pa.array([str(one) if isinstance(one, date) else as_text(one) for one in mixed])

    def scan(columns: list[str]) -> Any:
        arrays = [convert(frame.iloc[:, names.index(name)]) for name in columns]
        return pa.table(arrays, names=columns).to_batches(BATCH_ROWS)

    return Columnar("the frame", names, scan)
