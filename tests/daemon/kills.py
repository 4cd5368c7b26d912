"""A stream that is fed to a daemon between seeded `kill -9`s."""

import random
import time
from collections import Counter

from tests.daemon.traffic import assert_correct, batch, delete, shop

FIRST_CLICKS = 6000  # so that there are flags to clear from the first kill on
MOMENTS = {  # what to wait for, and at most how many seconds more
    "ingest": (lambda status: status.broker_up, 0.4),
    "round": (lambda status: status.phase in ("valuing", "ready"), 0.3),
    "publishing": (lambda status: status.ready and status.publisher, 0.3),
}


def survive_kills(worker, topics, kills, seed, clicks_per_kill=1000, **settings):
    """Check the outcome against a batch run, and return what happened."""
    chance = random.Random(seed)
    events = shop(clicks=FIRST_CLICKS + kills * clicks_per_kill, seed=seed)
    sent, events, moments = events[:FIRST_CLICKS], events[FIRST_CLICKS:], Counter()
    topics.send(sent)
    assert assert_correct(worker.start(), topics, batch(sent, **settings))
    worker.kill()
    for number in range(kills):
        part = events[len(events) * number // kills : len(events) * (number + 1) // kills]
        doomed = sorted(topics.standing_flags())[:2]
        part += [delete(session, events[-1]["timestamp"]) for session in doomed]
        topics.send([*part, f"bad {number}".encode()])
        sent += part
        moment = list(MOMENTS)[(number + seed) % len(MOMENTS)]
        condition, spread = MOMENTS[moment]
        worker.start().until(condition, interval=0.02)
        time.sleep(chance.uniform(0, spread))
        worker.kill()
        moments[moment] += 1

    standing = assert_correct(worker.start(), topics, batch(sent, **settings))
    letters = sorted(letter["event"] for letter in topics.messages("dead-letters"))
    assert letters == sorted(f"bad {number}" for number in range(kills))
    assert sum(worker.status().offsets.values()) == len(sent) + kills
    changes = len(topics.messages("flags"))
    return {"kills": dict(moments), "events": len(sent), "changes": changes, "flags": len(standing)}
