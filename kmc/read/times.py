"""Every accepted spelling of a time, as whole microseconds since 1970 in UTC."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from kmc.errors import InputError
from kmc.read.ids import Unusable, shown

UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}  # in microseconds
UNIT_BELOW = ((1e11, "s"), (1e14, "ms"), (1e17, "us"))  # larger numbers are nanoseconds
ORDERS = ("day-first", "month-first")
NAMED_FORMATS = (*UNITS, *ORDERS, "spreadsheet")
EARLIEST, LATEST = -2_208_988_800_000_000, 7_258_118_400_000_000  # the years 1900 and 2200

_SPREADSHEET_1970 = 25_569  # days
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(
    r"[+-]?(?:(\d+)|(?:\d+\.\d*|\.\d+|(?!\d{1,3},\d{3}$)\d+,\d+|\d+)(?:e[+-]?\d+)?)", re.I | re.A
)
_SHORT_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)?")
_TIME_OF_DAY = re.compile(
    r"[ T,:_]+(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<part>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_ORDERED_DATES = {"day-first": "%d %m %Y", "month-first": "%m %d %Y"}


def check_format(time_format: str | None) -> None:
    if time_format is None or time_format in NAMED_FORMATS:
        return
    if "%" in time_format:
        with suppress(ValueError, re.error):
            datetime.strptime(_EPOCH.strftime(time_format), time_format)
            return
    raise InputError(
        f"time format must be one of {', '.join(NAMED_FORMATS)}, or a pattern such as"
        f" '%d/%m/%y %H:%M', not {time_format!r}"
    )


class Clock:
    """Reads times. The answer depends on the value and the format alone; no zone means UTC."""

    def __init__(self, time_format: str | None = None) -> None:
        self.unit = time_format if time_format in UNITS else None
        self.order = time_format if time_format in ORDERS else None
        self.pattern = time_format if time_format and "%" in time_format else None
        self.counts_days = time_format == "spreadsheet"
        self.guesses = time_format is None
        self.orders_seen: set[str] = set()  # of dates that can be read only one way
        self.met_ambiguous = False

    def micros(self, value: object) -> int:
        """Raises Unusable."""
        try:
            micros = self._read(value)
        except (ValueError, OverflowError):
            fix = f"as {self.pattern!r}" if self.pattern else "as it is: give the time format"
            if isinstance(value, str) and _TIME_OF_DAY.match(f" {value}"):
                fix = "without its date: join the two fields, as in date+time"
            raise Unusable("bad_time", f"the time {shown(value)} cannot be read {fix}") from None
        return self.checked(micros, value)

    def earliest(self, field: str) -> int:
        """In a column of dates, a small number is 42499 or 20160509 for a day, and no epoch."""
        return 10**14 if self.guesses and field.casefold().endswith("date") else EARLIEST

    @staticmethod
    def checked(micros: int, value: object) -> int:
        if not EARLIEST <= micros < LATEST:
            raise Unusable(
                "bad_time",
                f"the time {shown(value)} is not in the years 1900 to 2199; if it is in another"
                " unit or spelling, give the time format",
            )
        return micros

    def _read(self, value: object) -> int:
        if isinstance(value, str):
            return self._text(value.strip())
        if isinstance(value, int | float) and not isinstance(value, bool):
            return self._text(str(value)) if self.pattern else self._number(value)
        if isinstance(value, datetime):
            return _since_epoch(value)
        if isinstance(value, date | Decimal):
            return self._text(str(value))
        raise ValueError

    def _number(self, number: float) -> int:
        if self.counts_days:
            return round((number - _SPREADSHEET_1970) * 86_400_000) * 1000
        unit = self.unit or unit_of(number)
        if unit == "ns":
            return (int(number) + 500) // 1000
        return round(number * UNITS[unit])

    def _text(self, text: str) -> int:
        if len(text) > 64:
            raise ValueError
        if self.pattern:
            return _since_epoch(datetime.strptime(text, self.pattern))
        if _SHORT_ISO.fullmatch(text):
            with suppress(ValueError):  # a leap second is read below
                return _since_epoch(datetime.fromisoformat(text))
        if number := _NUMBER.fullmatch(text):
            return self._number(int(text) if number[1] else float(text.replace(",", ".")))
        if clock := _TIME_OF_DAY.search(text):
            return self._midnight(text[: clock.start()]) + _since_midnight(clock)
        with suppress(ValueError):
            return _since_epoch(datetime.fromisoformat(text))
        return self._midnight(text)

    def _midnight(self, text: str) -> int:
        readings = _readings(text)
        if "" in readings:
            return readings[""]
        order = self.order or ("day-first" if "." in text else None)
        if order in readings:
            return readings[order]
        if order or not readings:
            raise ValueError
        if len(set(readings.values())) > 1:
            self.met_ambiguous = True
            raise Unusable(
                "bad_time",
                f"day and month are ambiguous in {shown(text)}: give the time format, day-first"
                " or month-first",
            )
        if len(readings) == 1:
            self.orders_seen.update(readings)
        return next(iter(readings.values()))


def unit_of(number: float) -> str:
    """The unit of an epoch number. Small numbers are all seconds, so they keep their order."""
    for bound, unit in UNIT_BELOW:
        if -bound < number < bound:
            return unit
    return "ns"


def offset_micros(value: object) -> int:
    """An offset in milliseconds. Raises Unusable."""
    if value is None:
        raise Unusable("missing_field", "the time offset is missing")
    with suppress(ValueError, OverflowError):
        if abs(micros := round(float(str(value)) * 1000)) < LATEST:
            return micros
    raise Unusable("bad_time", f"the time offset {shown(value)} is not a number of milliseconds")


def iso(micros: int) -> str:
    return (_EPOCH + micros * _MICROSECOND).strftime("%Y-%m-%d %H:%M:%S UTC")


@lru_cache(maxsize=4096)
def _readings(text: str) -> dict[str, int]:
    """Each way to read a date, keyed by the order that it assumes, or "" if it needs none."""
    words = " ".join(re.findall(r"\w+", _WEEKDAY.sub("", text)))
    readings: dict[str, int] = {}
    if words.count(" ") != 2:
        return readings
    for order, pattern in (*(("", clear) for clear in _CLEAR_DATES), *_ORDERED_DATES.items()):
        with suppress(ValueError):
            readings[order] = _since_epoch(datetime.strptime(words, pattern))
    return readings


def _since_epoch(moment: datetime) -> int:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def _since_midnight(clock: re.Match[str]) -> int:
    hour, half = int(clock["hour"]), (clock["half"] or "").lower()
    if hour > (12 if half else 24):
        raise ValueError
    if half:
        hour = hour % 12 + 12 * (half == "pm")
    zone = 60 * int(clock["hours"] or 0) + int(clock["minutes"] or 0)
    minutes = 60 * hour + int(clock["minute"]) - (-zone if clock["sign"] == "-" else zone)
    nanos = int((clock["part"] or "").ljust(9, "0")[:9])
    return (60 * minutes + int(clock["second"] or 0)) * 1_000_000 + (nanos + 500) // 1000
