"""Applying added, changed and removed sessions to a corpus, which stays in recency order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kmc.arrays import Int64s
from kmc.columns import lookup, ragged_places, texts
from kmc.sessions import Sessions, recency_order


class Change(NamedTuple):
    """A corpus after a change, and how its positions relate to those before."""

    corpus: Sessions
    origin: Int64s  # per session, the old position of the same id, or -1
    left: Int64s  # old positions of the versions that were replaced or removed
    arrived: Int64s  # new positions of the versions that came


def apply(corpus: Sessions, changed: Sessions, removed: Sequence[str]) -> Change:
    """Replace or add the `changed` sessions and drop the `removed`; an id in both is kept.

    Items keep their codes. O(clicks), with no sort of what is already in order.
    """
    if not len(corpus):
        everything = np.arange(len(changed))
        return Change(changed, np.full(len(changed), -1), everything[:0], everything)
    successor = lookup(corpus.ids, pa.concat_arrays([changed.ids, texts(removed)]))
    left = np.flatnonzero(successor >= 0)
    both = _concatenate(corpus, recode(changed, corpus.item_ids)) if len(changed) else corpus
    origin = np.append(np.arange(len(corpus)), np.full(len(changed), -1))
    replaced = left[successor[left] < len(changed)]
    origin[len(corpus) + successor[replaced]] = replaced

    stayed = np.flatnonzero(successor < 0)
    order = np.insert(
        stayed,
        np.searchsorted(corpus.last_times[stayed], changed.last_times),
        len(corpus) + np.arange(len(changed)),
    )
    tied = _among(both.last_times[order], changed.last_times)
    contested = order[tied]
    order[tied] = contested[recency_order(both.last_times[contested], both.ids.take(contested))]
    return Change(both.take(order), origin[order], left, np.flatnonzero(order >= len(corpus)))


def recode(sessions: Sessions, item_ids: pa.Array) -> Sessions:
    """The same sessions under the codes of `item_ids`, extended by the items that it lacks."""
    shared = lookup(item_ids, sessions.item_ids)
    codes = np.full(len(sessions.item_ids), -1, dtype=np.int32)
    codes[shared[shared >= 0]] = np.flatnonzero(shared >= 0)
    new = np.flatnonzero(codes < 0)
    codes[new] = len(item_ids) + np.arange(len(new))
    extended = pa.concat_arrays([item_ids, sessions.item_ids.take(new)])
    return replace(sessions, item_ids=extended, items=codes[sessions.items])


def without_unused_items(corpus: Sessions) -> Sessions:
    """The same sessions, with the item dictionary cut to the items that they hold."""
    used = np.zeros(len(corpus.item_ids), dtype=bool)
    used[corpus.items] = True
    codes = np.cumsum(used, dtype=np.int32) - 1
    return replace(corpus, item_ids=corpus.item_ids.filter(used), items=codes[corpus.items])


def _among(ascending: Int64s, wanted: Int64s) -> Int64s:
    """The places in `ascending` that hold a wanted value."""
    distinct = np.unique(wanted)
    first = np.searchsorted(ascending, distinct, "left")
    counts = np.searchsorted(ascending, distinct, "right") - first
    return ragged_places(first, counts)


def _concatenate(old: Sessions, new: Sessions) -> Sessions:
    steps = trusted = None
    if old.steps is not None and new.steps is not None:
        steps = np.append(old.steps, new.steps)
    if old.trusted is not None or new.trusted is not None:
        marks = [np.zeros(len(s), bool) if s.trusted is None else s.trusted for s in (old, new)]
        trusted = np.concatenate(marks)
    return Sessions(
        pa.concat_arrays([old.ids, new.ids]),
        new.item_ids,
        np.append(old.offsets, old.offsets[-1] + new.offsets[1:]),
        np.append(old.items, new.items),
        np.append(old.times, new.times),
        steps,
        trusted,
    )
