"""Keep a JSON file of the sessions to leave out of training, from the daemon's flags.

    python examples/block_list.py 127.0.0.1:9092 kmc.flags blocked.json

The topic is compacted and holds every standing flag, so the list is rebuilt at each start and no
offsets are committed. The last record for a key decides, so a repeated record changes nothing.
"""

import json
import sys
from pathlib import Path

from kafka import KafkaConsumer, TopicPartition


def follow(consumer: KafkaConsumer, topic: str, out: Path) -> None:
    partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
    if not partitions:
        sys.exit(f"{topic} does not exist yet: start kmcd first")
    consumer.assign(partitions)
    ends = consumer.end_offsets(partitions)
    blocked: set[str] = set()
    saved = None
    while True:
        for records in consumer.poll(timeout_ms=1000).values():
            for record in records:
                if record.value and json.loads(record.value)["state"] == "raised":
                    blocked.add(record.key.decode())
                else:  # cleared, or the tombstone that follows
                    blocked.discard(record.key.decode())
        caught_up = all(consumer.position(partition) >= end for partition, end in ends.items())
        if caught_up and blocked != saved:  # never replace the list by a part of it
            partial = out.with_name(f"{out.name}.partial")
            partial.write_text(json.dumps(sorted(blocked)))
            partial.replace(out)
            saved = set(blocked)


if __name__ == "__main__":
    brokers, topic, out = sys.argv[1:]
    consumer = KafkaConsumer(
        bootstrap_servers=brokers,
        isolation_level="read_committed",  # flags are sent in transactions
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
    )
    follow(consumer, topic, Path(out))
