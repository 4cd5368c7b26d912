"""DuckDB's CSV sniffer and its strict reader.

Left to itself it can take data for a title, and its lenient mode shifts and drops cells in
silence. So it is told where the table starts, and any doubt is an `Irregular`.
"""

import glob
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from kmc.read.files import File

BATCH_ROWS = 1 << 17


class Irregular(Exception):
    """The file has to be read again, row by row."""


def sniff(file: File, separator: str | None) -> tuple[str, str]:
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


def scan(
    file: File, separator: str, escape: str, skip: int, width: int, used: Sequence[int]
) -> Iterator[pa.RecordBatch]:
    """The `used` columns as text, from the rows after the first `skip`. Raises Irregular."""
    options = {
        "auto_detect": False,
        "header": False,
        "hive_partitioning": False,
        "buffer_size": 1 << 22,
        "skiprows": skip,
        "sep": separator,
        "quotechar": '"',
        "escapechar": escape,
        "compression": file.compression or "none",
        "columns": {f"c{at}": "VARCHAR" for at in range(width)},
    }
    # What the row-by-row reader would read otherwise: a quote after spaces, or an escape.
    doubts = [b' "', b"\\"] if escape == "\\" else [b' "']
    try:
        with _connect() as database:
            table = database.read_csv(glob.escape(str(file.path)), **options)  # type: ignore[arg-type]
            for batch in table.select(*(f"c{at}" for at in used)).to_arrow_reader(BATCH_ROWS):
                texts = (bytes(column.buffers()[2] or b"") for column in batch.columns)
                if any(doubt[-1:] in text and doubt in text for text in texts for doubt in doubts):
                    raise Irregular
                yield batch
    except (duckdb.Error, pa.ArrowException, OSError, UnicodeError):
        raise Irregular from None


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
