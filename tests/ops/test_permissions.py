from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from tests.conftest import require_kafka
from tests.daemon.harness import Topics, Worker
from tests.support.kafka import Kafka

DOCUMENTED = {  # in docs/deployment.md
    "TOPIC": ("CREATE", "DESCRIBE", "DESCRIBE_CONFIGS", "READ", "WRITE"),
    "GROUP": ("DESCRIBE", "READ"),
    "TRANSACTIONAL_ID": ("DESCRIBE", "WRITE"),
}
STRICT = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",  # the test, on the plain listener
    "auto.create.topics.enable": "false",
}


def test_the_documented_acls_are_enough(tmp_path, prefix):
    require_kafka()
    with Kafka(tmp_path / "kafka", secured=True, settings=STRICT) as kafka:
        topics = Topics(kafka.address, prefix)
        grants = [
            ACL(
                f"User:{kafka.username}",
                "*",
                ACLOperation[operation],
                ACLPermissionType.ALLOW,
                ResourcePattern(ResourceType[kind], f"{prefix}.", ACLResourcePatternType.PREFIXED),
            )
            for kind, operations in DOCUMENTED.items()
            for operation in operations
        ]
        with topics.admin() as admin:
            admin.create_acls(grants)
        login = {
            "kafka.tls": True,
            "kafka.ca_file": kafka.ca_file,
            "kafka.sasl": "PLAIN",
            "kafka.username": kafka.username,
            "kafka.password": kafka.password,
        }
        topics.send([{"session_id": s, "item_id": i} for s in "ab" for i in "xy"])
        with Worker(kafka.secure_address, prefix, tmp_path / "worker", **login) as worker:
            assert len(worker.values()) == worker.next_summary().sessions == 2
            worker.stop()
        # Asking for metadata also asks what one may do with the cluster, and "nothing" is fine.
        denied = [line for line in kafka.log.read_text().splitlines() if "is Denied" in line]
        assert [line for line in denied if "request = Metadata" not in line] == []
