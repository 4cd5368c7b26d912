"""The owner of shard 0 publishes. A flag change is stored, committed to Kafka, and confirmed."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from kafka.errors import KafkaError
from msgspec.structs import replace

from kmcd import telemetry
from kmcd.cluster.board import read_flags, read_receipt
from kmcd.cluster.notices import Receipt
from kmcd.config import Config
from kmcd.ingest.watch import Watch
from kmcd.logs import Throttle
from kmcd.messages import Flag
from kmcd.publish.channel import Channel, Outgoing
from kmcd.publish.judge import Judge
from kmcd.publish.summary import Summarist, expose
from kmcd.state import Assignment, Extent, State, View
from kmcd.store.outbox import FlagStore, LetterStore, Revision

LETTERS_AT_ONCE = 2000
CHANGES_AT_ONCE = 10_000  # a transaction has to end before it times out
log = logging.getLogger(__name__)


class Publisher:
    def __init__(
        self,
        config: Config,
        state: State,
        watch: Watch,
        judge: Judge,
        summarist: Summarist,
        flags: FlagStore,
        letters: LetterStore,
    ) -> None:
        self._config, self._state, self._watch = config, state, watch
        self._judge, self._summarist, self._flags, self._letters = judge, summarist, flags, letters
        self._receipt = Receipt()
        self._term: tuple[Assignment | None, Extent] | None = None  # as at the takeover
        self._judged: int | None = None  # the serial of the latest view published
        self._warning = Throttle()
        self._letters_after = 0.0

    def run(self) -> None:
        state, tidy = self._state, Throttle(1)
        while state.threads.pause(0.1):
            state.threads.beat("publisher")
            state.has_published &= state.leads
            if not (state.leads and state.member and state.broker_up):
                if tidy.due():
                    self._forget_published()
                continue
            try:
                with closing(Channel(self._config, state)) as channel:
                    self._serve(channel)
            except KafkaError as error:
                telemetry.publish_errors.inc()
                if self._warning.due():
                    log.warning("Cannot publish; the outbox keeps what is unsent: %s", error)
                state.threads.pause(1)
            finally:
                state.publishing = False

    def _forget_published(self) -> None:
        """Drop the letters that another worker has sent, and flags that it has since revised."""
        receipt, flags = self._state.receipt, self._flags
        self._letters.next(receipt.letters, LETTERS_AT_ONCE)
        if flags.revision.number and not flags.revision.follows(receipt.revision):
            flags.replace({}, Revision(), [])

    def _serve(self, channel: Channel) -> None:
        """Publish for as long as this worker leads and the topics stay the same ones."""
        state = self._state
        assignment, extent = state.assignment, self._watch.probe()
        if extent is None:
            return
        if self._term and self._term[0] == assignment and _same_topics(self._term[1], extent):
            extent = self._term[1]  # a retry is no takeover: under traffic the end keeps receding
        self._term = assignment, extent
        self._take_over()
        self._send_flags(channel)
        while state.threads.pause(0.05) and state.leads and _same_topics(extent, state.extent):
            state.threads.beat("publisher")
            if not (state.member and state.broker_up):
                continue
            view = state.view
            # Values from before the takeover may not know of sessions that the flags know of.
            if view and view.serial != self._judged and view.position.reaches(extent.end):
                self._publish(channel, view)
            del view
            if time.monotonic() > self._letters_after:
                self._send_letters(channel)

    def _take_over(self) -> None:
        """Reconcile the store's flags with the topic's: the later revision wins."""
        flags = self._flags
        self._receipt, on_topic = read_receipt(self._config), read_flags(self._config)
        if flags.revision.number and flags.revision.follows(self._receipt.revision):
            unsent = [it for it in flags.outbox if it.reason and it.session_id in on_topic]
            unsent += [it for it in flags.standing.values() if it.session_id not in on_topic]
            cleared = {it.session_id for it in flags.outbox if it.reason}
            kept = {session: it for session, it in on_topic.items() if session not in cleared}
            flags.replace(kept | flags.standing, flags.revision, unsent)
            if not unsent:
                self._receipt = replace(self._receipt, revision=flags.revision)
        else:
            flags.replace(on_topic, self._receipt.revision, [])
        telemetry.flags.set(len(flags.standing))
        self._state.publishing = True
        log.debug("Publishing; %d flags stand", len(flags.standing))

    def _publish(self, channel: Channel, view: View) -> None:
        changes = self._judge.changes(view, self._flags.standing)
        for start in range(0, len(changes), CHANGES_AT_ONCE):
            self._flags.decide(changes[start : start + CHANGES_AT_ONCE])
            self._send_flags(channel)
        summary = self._summarist.summarise(view, changes, len(self._flags.standing))
        self._commit(channel, [("metrics", "round", summary)], summary=summary)
        expose(summary, view)
        self._judged, self._state.has_published = view.serial, True
        if changes:
            message = "Raised %d flags and cleared %d; %d stand"
            log.info(message, summary.raised, summary.cleared, summary.flags)

    def _send_flags(self, channel: Channel) -> None:
        flags = self._flags
        if not flags.outbox:
            return
        for start in range(0, len(flags.outbox), CHANGES_AT_ONCE):
            changes = flags.outbox[start : start + CHANGES_AT_ONCE]
            last = start + CHANGES_AT_ONCE >= len(flags.outbox)
            revision = flags.revision if last else self._receipt.revision
            self._commit(channel, _with_tombstones(changes), revision=revision)
            for flag in changes:
                telemetry.flag_changes.labels(flag.reason or "raised").inc()
        flags.confirm()

    def _send_letters(self, channel: Channel) -> None:
        letters, sent = self._letters.next(self._receipt.letters, LETTERS_AT_ONCE)
        if letters:
            self._letters_after = time.monotonic() + 5  # if they fail, flags still get their turn
            messages = [("dead-letters", f"{it.partition}:{it.offset}", it) for it in letters]
            self._commit(channel, messages, letters=sent)
            self._letters_after = 0.0

    def _commit(self, channel: Channel, messages: Iterable[Outgoing], **progress: object) -> None:
        receipt = replace(self._receipt, **progress)
        channel.commit(messages, receipt)
        self._receipt = receipt


def _with_tombstones(changes: list[Flag]) -> Iterator[Outgoing]:
    for flag in changes:
        yield "flags", flag.session_id, flag
        if flag.state == "cleared":
            yield "flags", flag.session_id, None


def _same_topics(before: Extent, now: Extent | None) -> bool:
    return now is not None and (now.end.topic, now.flags_topic) == (
        before.end.topic,
        before.flags_topic,
    )
