"""Rollbook among other people's Kafka clients."""

import json

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from tests.support.project import finish, wait_until
from tests.support.scripted import call, script

pytestmark = pytest.mark.kafka

PRODUCER = """
import sys
from kafka import KafkaProducer

producer = KafkaProducer(bootstrap_servers=sys.argv[1])
producer.send(sys.argv[2], sys.argv[3].encode()).get(30)
producer.close()
assert "rollbook" not in sys.modules
"""

TRAINER = """
import rollbook

with rollbook.connect("rollbook.yaml") as book:
    batches = book.subscribe("outside", group="trainer", groups_per_batch=1, rank=0, world_size=1)
    for update, batch in enumerate(batches):
        batches.commit(batch, update=update)
        print([episode.reward for episode in batch.episodes], flush=True)
"""


def test_a_plain_json_task_reaches_a_trainer_while_a_third_process_queries(project, kafka_settings, model):
    project.configure(**kafka_settings)
    bootstrap, prefix = kafka_settings["kafka"].values()
    model.holds = lambda request: len(model.exchanges) >= 2
    server, trainer = project.serve(), project.python("-c", TRAINER)
    task = {"run": "outside", "agent": "reader", "case_id": "ferry", "timestep": 3, "answer": "Oscar", "samples": 2}
    task["prompt"] = script(call("search_case", query="captain"), "Oscar")
    finish(project.python("-c", PRODUCER, bootstrap, f"{prefix}.tasks", json.dumps(task)))

    wait_until(lambda: model.held)
    live = json.loads(finish(project.start("sql", "SELECT state, (SELECT count(*) FROM steps) n FROM runs", "--json")))
    assert live[0]["state"] == "open" and live[0]["n"] >= 2
    model.released.set()
    assert trainer.stdout.readline() == "[1.0, 1.0]\n"
    project.cli("seal", "outside")
    assert finish(trainer) == ""

    consumer = KafkaConsumer(bootstrap_servers=bootstrap, group_id=f"{prefix}.trainer@outside")
    assert consumer.committed(TopicPartition(f"{prefix}.batches", 0)) == 1
    consumer.close(autocommit=False)
    server.terminate()
    finish(server)


def test_topics_that_someone_else_made_are_used_as_they_are(project, kafka_settings):
    project.configure(**kafka_settings)
    bootstrap, prefix = kafka_settings["kafka"].values()
    admin = KafkaAdminClient(bootstrap_servers=bootstrap)
    small = {"num_partitions": 3, "replication_factor": 1, "configs": {"max.message.bytes": "20000"}}
    admin.create_topics({f"{prefix}.tasks": small, f"{prefix}.callbacks": small})
    admin.close()
    producer = KafkaProducer(bootstrap_servers=bootstrap)
    for number in range(6):
        task = json.dumps({"run": "outside", "agent": "reader", "prompt": "long " * 2000}).encode()
        producer.send(f"{prefix}.tasks", task, partition=number % 3).get(30)
    producer.send(f"{prefix}.tasks", None, key=b"a tombstone").get(30)
    producer.send(f"{prefix}.tasks", b"\7" * 8, headers=[("rollbook-overflow", b"1")]).get(30)
    producer.close()
    project.cli("seal", "outside")
    project.serve()
    wait_until(lambda: project.value("SELECT state FROM runs") == "finished")
    assert [len(row["traces"][0]["prompt_ids"]) > 10_000 for row in project.exported("outside")] == [True] * 6
    assert project.value("SELECT count(*) FROM dead_letters") == 2
