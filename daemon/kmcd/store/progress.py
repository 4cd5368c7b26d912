"""Which input a store holds: how far it has read, what it missed, and what else went in.

Times are event times in microseconds.
"""

from collections.abc import Iterable

from msgspec import Struct

from kmcd.messages import Offsets

BEFORE_ALL = -(2**63)
CLOCK_SLACK = 3600 * 1_000_000  # how far an event's time may be past a later record's timestamp


class Position(Struct, frozen=True):
    """A place in the interactions topic."""

    topic: str = ""  # Kafka's id for it, which changes if it is deleted and created again
    offsets: Offsets = {}

    def behind(self, target: "Position") -> int:
        """How many offsets are left to read up to `target`."""
        read = self.offsets if self.topic == target.topic else {}
        return sum(max(0, end - read.get(p, 0)) for p, end in target.offsets.items())

    def reaches(self, target: "Position") -> bool:
        return self.topic == target.topic and not self.behind(target)


def earliest(positions: Iterable[Position]) -> Position:
    """The furthest place that all of the positions reach."""
    first, *others = positions
    if any(other.topic != first.topic for other in others):
        return Position()
    offsets = {
        partition: min([offset, *(other.offsets.get(partition, 0) for other in others)])
        for partition, offset in first.offsets.items()
    }
    return Position(first.topic, offsets)


class Gap(Struct, frozen=True):
    """Offsets from `start` up to `end` left the topic before they were read."""

    topic: str
    partition: int
    start: int
    end: int
    until: int | None = None  # no missed event is later than this, once that is known


class Source(Struct, frozen=True):
    """Events that the topic cannot supply: an imported log, or a topic since deleted."""

    name: str
    until: int  # none of them is later than this


class Progress(Struct, frozen=True):
    position: Position = Position()
    latest: dict[int, int] = {}  # the latest Kafka timestamp read, by partition
    gaps: tuple[Gap, ...] = ()
    sources: tuple[Source, ...] = ()
    imported: int = 0  # rows, which stand in for offsets in imports

    @property
    def clock(self) -> int | None:
        return max(self.latest.values(), default=None)

    def lacks(self, other: "Progress", horizon: int) -> str | None:
        """Something that `other` holds and this cannot read, unless it is older than `horizon`."""
        held = {source.name for source in self.sources} | {former(self.position.topic)}
        for source in other.sources:
            if source.name not in held and source.until >= horizon:
                return source.name
        for gap in self.gaps:
            # An idle partition has no record after the gap to date it, but `other` saw its last.
            bounds = [gap.until]
            if gap.partition in other.latest:
                bounds.append(other.latest[gap.partition] + CLOCK_SLACK)
            if all(it is None or it >= horizon for it in bounds) and other._has_read_into(gap):
                return f"offsets {gap.start:,} to {gap.end - 1:,} of partition {gap.partition}"
        return None

    def _has_read_into(self, gap: Gap) -> bool:
        if gap.topic != self.position.topic:
            return False
        end = min(gap.end, self.position.offsets.get(gap.partition, 0))
        missed = sum(
            max(0, min(end, own.end) - max(gap.start, own.start))
            for own in self.gaps
            if (own.topic, own.partition) == (gap.topic, gap.partition)
        )
        return end - gap.start > missed


def former(topic: str) -> str:
    """A deleted topic's name as a source."""
    return f"the events of a former topic (id {topic})"
