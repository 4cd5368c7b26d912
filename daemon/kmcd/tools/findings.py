"""What the demo says about the values that its daemon exports."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from kmc.read.clicks import session_ids
from kmc.read.ids import shown
from kmc.synth import GENUINE
from kmcd.tools.tail import journey

Labels = dict[str, str]  # by session id; empty for a user's own log


def labels_of(synthetic: pa.Table) -> Labels:
    return dict(
        zip(synthetic["session_id"].to_pylist(), synthetic["label"].to_pylist(), strict=True)
    )


def worst(values: pa.Table, clicks: pa.Table, gap: int | None, labels: Labels) -> str:
    """The ten lowest sessions, each with its first clicks."""
    owners = session_ids(clicks, gap)
    rows = values.slice(0, 10).to_pylist()
    width = max([len("Lowest"), *(len(shown(row["session_id"])) for row in rows)])
    lines = [
        f"{'Lowest':<{width}} {'value':>10} {'stderr':>8} {'support':>7}  flag  "
        f"{'truth     ' if labels else ''}items"
    ]
    for row in rows:
        session = row["session_id"]
        items = clicks.filter(pc.equal(owners, session)).sort_by("time")["item"].to_pylist()
        lines.append(
            f"{shown(session):<{width}} {row['value']:>+10.2e} {row['stderr']:>8.1e} "
            f"{row['support']:>7,}  {'yes' if row['flagged'] else '':<6}"
            f"{labels[session].ljust(10) if labels else ''}{journey(items, len(items), limit=4)}"
        )
    return "\n".join(lines)


def verdict(values: pa.Table, labels: Labels) -> str:
    """How many sessions are flagged and, where the truth is known, how many of them rightly."""
    flagged = values.filter(values["flagged"])["session_id"].to_pylist()
    headline = f"{len(flagged):,} of {len(values):,} sessions are flagged by the final values"
    if not labels:
        return f"{headline}."
    found, present = Counter(labels[session] for session in flagged), Counter(labels.values())
    kinds = sorted(present, key=lambda kind: (kind == GENUINE, kind))
    return "\n".join(
        [
            f"{headline}, and {len(flagged) - found[GENUINE]:,} of those were planted:",
            *(f"  {kind:<9}{found[kind]:>4,} of {present[kind]:,}" for kind in kinds),
        ]
    )
