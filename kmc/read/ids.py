"""What an id is, and how a value that cannot be used is reported."""

from decimal import Decimal
from uuid import UUID

EXACT_FLOATS = 2**53  # from here on, a float no longer tells neighbouring whole numbers apart


class Unusable(Exception):
    """A record that gives no click. `reason` is one of `kmc.read.events.REASONS`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


def shown(value: object, width: int = 60) -> str:
    """A user's value for a message: quoted, short, and without control characters."""
    text = repr(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def as_text(value: object) -> str | None:
    """The text of a single value: "" if it is blank, None if it has none. 42 and "42" agree."""
    if isinstance(value, str):
        return value.strip()
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        if abs(value) >= EXACT_FLOATS:
            return None
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, Decimal):
        return str(int(value)) if value == int(value) else str(value)
    if isinstance(value, int | UUID):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return None


def as_id(value: object, role: str, max_length: int) -> str:
    """The id that a value stands for. Raises Unusable."""
    text = value.strip() if type(value) is str else as_text(value)
    if text is None or value is True or value is False:
        cause = "has lost digits as a float" if isinstance(value, float) else "is not an id"
        raise Unusable("bad_id", f"the {role} {shown(value)} {cause}")
    if not text:
        raise Unusable("missing_field", f"the {role} is missing")
    if len(text) > max_length:
        raise Unusable("id_too_long", f"the {role} is longer than {max_length} characters")
    return text


def joined(parts: list[object]) -> str | None:
    """One id from several, such that different parts never give the same id."""
    texts = [as_text(part) or "" for part in parts]
    if not all(texts):
        return None
    return ":".join(text.replace("\\", "\\\\").replace(":", "\\:") for text in texts)
