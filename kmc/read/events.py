"""From the bytes of one Kafka record to clicks, a delete, or the reason for a dead letter."""

import time
from codecs import BOM_UTF8
from typing import NamedTuple

import msgspec

from kmc.read.ids import Unusable
from kmc.read.layout import Layout
from kmc.read.records import UNTIMED, Click, Delete, Mapper
from kmc.read.times import LATEST, iso

__all__ = ["REASONS", "Click", "Decoder", "Delete", "Rejected", "Verdict"]

REASONS = (
    "empty",
    "too_large",
    "not_json",
    "not_an_object",
    "ambiguous_field",
    "missing_field",
    "bad_id",
    "id_too_long",
    "bad_time",
    "future_time",
)
_LATEST_SECONDS = LATEST // 1_000_000


class Rejected(NamedTuple):
    reason: str  # one of REASONS
    detail: str


Verdict = list[Click] | Delete | Rejected


class _Plain(msgspec.Struct, gc=False):
    """The documented click, which is worth a short cut."""

    session_id: str | int
    item_id: str | int
    timestamp: int | float | str
    delete: bool = False
    trusted: bool = False


class Decoder:
    """Decodes JSON events by a layout. Use one from one thread."""

    def __init__(self, layout: Layout | None = None, baskets: bool = False) -> None:
        layout = layout or Layout()
        self.mapper = Mapper(layout, baskets)
        self._max_bytes = layout.max_event_bytes
        self._max_id = layout.max_id_length
        self._max_ahead = layout.max_ahead_micros
        self._is_plain = layout.plain and not baskets and layout.time_format is None
        self._decode_plain = msgspec.json.Decoder(_Plain).decode
        self._decode_any = msgspec.json.Decoder().decode
        self._now = 0

    def decode(self, value: bytes | None, timestamp_ms: int | None = None) -> Verdict:
        """The verdict on a Kafka record; no clicks if a filter excludes it. Never raises.

        The verdict depends on the record alone, unless its Kafka timestamp is itself in the
        future. Only then is the wall clock the measure of what is too far ahead.
        """
        if not value:
            return Rejected("empty", "the record has no value")
        if len(value) > self._max_bytes:
            return Rejected("too_large", f"the event is larger than {self._max_bytes} bytes")
        sent = UNTIMED if timestamp_ms is None or timestamp_ms < 0 else timestamp_ms * 1000
        found = self.parse(value, sent)
        if isinstance(found, list):
            if len(found) == 1:
                earliest = latest = found[0][2]
            elif found:
                times = [click[2] for click in found]
                earliest, latest = min(times), max(times)
            else:
                return found
        elif isinstance(found, Delete):
            earliest = latest = found.time
        else:
            return found
        if earliest == UNTIMED:
            return Rejected("missing_field", "neither the event nor its Kafka record has a time")
        if not 0 <= sent <= self._now:
            self._now = time.time_ns() // 1000
            if not 0 <= sent <= self._now:
                sent = self._now
        if latest > sent + self._max_ahead:
            when = iso(min(latest, LATEST))
            return Rejected(
                "future_time",
                f"the time {when} is too far ahead (max_ahead): is the clock or its zone wrong?",
            )
        return found

    def parse(self, value: bytes, untimed: int) -> Verdict:
        """`decode` without the limits of a stream, as for a line of a file."""
        try:
            if self._is_plain:
                try:
                    event = self._decode_plain(value)
                except (ValueError, RecursionError):
                    pass
                else:
                    session, item = str(event.session_id).strip(), str(event.item_id).strip()
                    when = event.timestamp
                    if (
                        0 < len(session) <= self._max_id
                        and 0 < len(item) <= self._max_id
                        and not (event.delete or event.trusted)
                    ):
                        if not isinstance(when, str) and 0 <= when < _LATEST_SECONDS:
                            return [(session, item, round(when * 1e6), None, False)]
                        if str(when).strip():
                            return [(session, item, self.mapper.clock.micros(when), None, False)]
            return self.mapper.read(self.record(value), untimed)
        except Unusable as problem:
            return Rejected(problem.reason, problem.detail)
        except RecursionError:
            return Rejected("not_json", "the event is nested too deeply")

    def record(self, value: bytes) -> object:
        """The JSON value as it is. Raises Unusable."""
        try:
            return self._decode_any(value.removeprefix(BOM_UTF8))
        except (ValueError, RecursionError) as error:
            raise Unusable("not_json", f"not valid JSON ({error})") from None
