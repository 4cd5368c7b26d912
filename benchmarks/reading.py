"""How fast logs and events are read: python benchmarks/reading.py [--rows 10000000]

Each file is read in a process of its own, so that the peak memory is that of reading alone.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kmc.read import read_clicks
from kmc.read.clicks import sessions_of
from kmc.read.events import Decoder
from kmc.read.layout import Layout

EPOCH = "1700000000 + i * 0.013"
ISO = "strftime(make_timestamp(1700000000000000 + i * 13000), '%Y-%m-%dT%H:%M:%S.%gZ')"
# name: (share of --rows, session id, time)
FILES = {
    "numbers.csv": (1, "i // 6", EPOCH),
    "uuid-iso.csv": (1, "md5((i // 6)::VARCHAR)::UUID", ISO),
    "numbers.csv.gz": (1, "i // 6", EPOCH),
    "numbers.parquet": (1, "i // 6", EPOCH),
    "numbers.jsonl": (0.1, "i // 6", EPOCH),
}
CONTEXT = {"library": {"name": "analytics.js", "version": "4.1"}, "userAgent": "Mozilla/5.0 " * 8}
SNOWPLOW = "com_snowplowanalytics_snowplow_ecommerce"


def events(n):
    """One event of each producer, by preset."""
    second = f"{n // 60 % 60:02}:{n % 60:02}.{n % 1000:03}"
    return {
        None: {"session_id": f"s{n // 6}", "item_id": f"i{n}", "timestamp": 1700000000.5 + n},
        "segment": {
            "type": "track",
            "event": "Product Viewed",
            "anonymousId": f"u{n // 6}",
            "timestamp": f"2024-03-01T10:{second}Z",
            "properties": {"product_id": f"i{n}", "price": 9.5, "name": "Bath towel"},
            "context": CONTEXT,
        },
        "snowplow": {
            **{f"field_{at}": "value" for at in range(40)},
            "domain_sessionid": f"s{n // 6}",
            "derived_tstamp": f"2024-03-01 10:{second}",
            f"unstruct_event_{SNOWPLOW}_snowplow_ecommerce_action_1": {"type": "product_view"},
            f"contexts_{SNOWPLOW}_product_1": [{"id": f"i{n}", "price": 9.5}],
        },
        "ga4": {
            "event_name": "view_item",
            "event_timestamp": 1700000000000000 + n,
            "user_pseudo_id": f"{n // 6}.17",
            "ga_session_id": 1700000000,
            "items": [{"item_id": f"i{n}", "item_name": "Bath towel"}],
        },
        "otto": {"session": n, "events": [{"aid": n, "ts": 1700000000000 + n, "type": "clicks"}]},
    }


def time_events(count):
    print(f"{'events':<18}{'per CPU-second':>16}")
    for preset in events(0):
        values = [json.dumps(events(n)[preset]).encode() for n in range(count)]
        decode = Decoder(Layout(preset=preset)).decode
        started = time.process_time()
        clicks = sum(isinstance(decode(value, 1750000000000), list) for value in values)
        seconds = time.process_time() - started
        assert clicks == count and decode(values[0], 1750000000000)
        print(f"{preset or 'plain':<18}{count / seconds:>16,.0f}")


def time_file(path):
    """Prints one row of the table. Runs in the child process."""
    wall, cpu = time.perf_counter(), time.process_time()
    clicks = read_clicks(path)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = peak_gb()
    started = time.process_time()
    sessions_of(clicks, Layout())
    grouping = time.process_time() - started
    print(
        f"{path.name:<18}{len(clicks):>12,}{wall:>8.2f}{cpu:>8.2f}{peak:>9.2f}"
        f"{grouping:>18.2f}{peak_gb():>9.2f}"
    )


def peak_gb():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def time_files(rows):
    print(f"{'file':<18}{'rows':>12}{'wall s':>8}{'CPU s':>8}{'peak GB':>9}", end="")
    print(f"{'+ sessions CPU s':>18}{'peak GB':>9}", flush=True)
    for name, (share, session, when) in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            query = (
                "SET enable_progress_bar = false;"
                f"COPY (SELECT {session} AS session_id, 214000000 + hash(i) % 50000 AS item_id,"
                f" {when} AS timestamp FROM range({int(rows * share)}) t(i)) TO '{path}'"
            )
            write = "import duckdb, sys; duckdb.sql(sys.argv[1])"
            subprocess.run([sys.executable, "-c", write, query], check=True)
            subprocess.run([sys.executable, __file__, "--file", path], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--file", type=Path, help="time only this file")
    args = parser.parse_args()
    if args.file:
        time_file(args.file)
    else:
        time_files(args.rows)  # first, since a child inherits its parent's peak
        time_events(args.events)
