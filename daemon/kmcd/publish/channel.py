"""The one transactional producer that all workers contend for."""

from collections.abc import Iterable

import msgspec
from kafka import TopicPartition
from kafka.errors import KafkaError

from kmcd import clients
from kmcd.cluster.notices import NO_OFFSET, RECEIPT_KEY, Receipt
from kmcd.config import Config
from kmcd.messages import Message
from kmcd.state import State
from kmcd.store.database import pack

TIMEOUT_MS = 30_000
Outgoing = tuple[str, str, Message | None]  # topic without the prefix, key, value


class Channel:
    """Opening it fences whichever worker had it, and aborts what that worker left unfinished."""

    def __init__(self, config: Config, state: State) -> None:
        self._config, self._state = config, state
        self._producer = clients.producer(
            config,
            transactional_id=config.topic("publisher"),
            transaction_timeout_ms=TIMEOUT_MS,
            delivery_timeout_ms=TIMEOUT_MS,
            request_timeout_ms=TIMEOUT_MS // 2,
            max_block_ms=TIMEOUT_MS // 2,
        )
        try:
            self._producer.init_transactions()
        except KafkaError:
            self.close()
            raise

    def commit(self, messages: Iterable[Outgoing], receipt: Receipt) -> None:
        """Publish all of the messages and the receipt, or none and raise KafkaError."""
        producer, topic = self._producer, self._config.topic
        member = self._state.member
        if member is None or not self._state.leads:
            raise KafkaError("the shards are being reassigned")
        producer.begin_transaction()
        sends = [
            producer.send(topic(name), value and msgspec.json.encode(value), key.encode())
            for name, key, value in messages
        ]
        sends.append(producer.send(topic("workers"), pack(receipt), RECEIPT_KEY))
        # The broker accepts an offset only from the group's current generation. So a worker that
        # has lost shard 0 without noticing cannot commit, even if it has fenced its successor.
        claim = {TopicPartition(topic("shares"), 0): NO_OFFSET}
        producer.send_offsets_to_transaction(claim, member)
        for send in sends:
            send.get(TIMEOUT_MS / 1000)
        producer.commit_transaction()

    def close(self) -> None:
        try:
            self._producer.close(timeout=0)
        except KafkaError:  # it had messages in flight, which the next opening aborts
            return
