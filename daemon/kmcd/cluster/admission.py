"""Whether this worker may work with the others: the same settings, and the same history."""

from collections.abc import Iterable

from kmcd.cluster.notices import Report
from kmcd.store.progress import Progress

SEED_FROM_BACKUP = (
    "Run `kmcd backup` against worker {}, `kmcd restore` the file into an empty data directory "
    "here, and start again"
)


def other_settings(mine: dict[str, str], peers: Iterable[Report]) -> str:
    """Why the group turned this worker down."""
    differences = {
        f"{key} is {value} here and {peer.settings.get(key)} there"
        for peer in peers
        for key, value in mine.items()
        if peer.settings.get(key) != value
    }
    return (
        "refusing to join workers whose settings differ "
        f"({'; '.join(sorted(differences)) or 'compare their configuration files'}). Give this "
        "worker their settings, or stop them all before starting any with the new ones"
    )


def shorter_history(mine: Progress, horizon: int, peer: Report) -> str | None:
    """Why this worker can never hold the corpus that `peer` holds, if that is so."""
    if missing := mine.lacks(peer.progress, max(horizon, peer.floor.horizon)):
        return (
            f"refusing to work with a shorter history than the other workers': this one lacks "
            f"{missing}. {SEED_FROM_BACKUP.format(peer.worker)}"
        )
    return None


def longer_history(mine: Progress, horizon: int, peer: Report) -> str | None:
    if extra := peer.progress.lacks(mine, max(horizon, peer.floor.horizon)):
        return (
            f"refusing to join workers whose history lacks {extra}. To keep it, stop them, start "
            "this worker, and restore its backup on each of them"
        )
    return None
