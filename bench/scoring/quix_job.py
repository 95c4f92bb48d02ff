"""The `python` workload on Quix Streams. The argument is its settings, in JSON.

This process only starts the workers, and stops them once they have committed all of the input. Quix's own stop
conditions would cost time for each record.
"""

import json
import sys
import time
from multiprocessing import get_context
from typing import Any

from confluent_kafka import Consumer, TopicPartition
from quixstreams import Application
from risk_model import score_row

JOB = json.loads(sys.argv[1])
THRESHOLD = JOB["threshold"]


def scored(event: dict[str, Any]) -> dict[str, Any] | None:
    score = score_row(event["country"], event["quantity"], event["price"])
    return {"id": event["id"], "user_id": event["user_id"], "score": score} if score > THRESHOLD else None


def work() -> None:
    app = Application(
        JOB["bootstrap"],
        consumer_group=JOB["name"],
        auto_offset_reset="earliest",
        commit_interval=1,
        broker_availability_timeout=0,
        # The first worker soon hears of the second, and neither waits long to fetch again.
        consumer_extra_config={"heartbeat.interval.ms": 500, "fetch.queue.backoff.ms": 100},
        producer_extra_config=JOB["producer"],
    )
    app.dataframe(app.topic(JOB["source"])).apply(scored).filter(bool).to_topic(app.topic(JOB["sink"]))
    app.run()


if __name__ == "__main__":
    workers = [get_context("fork").Process(target=work, daemon=True) for _ in range(JOB["workers"])]
    for worker in workers:
        worker.start()
    group = Consumer({"bootstrap.servers": JOB["bootstrap"], "group.id": JOB["name"]})
    partitions = [TopicPartition(JOB["source"], n) for n in range(JOB["partitions"])]
    ends = [group.get_watermark_offsets(partition, timeout=30)[1] for partition in partitions]
    while [partition.offset for partition in group.committed(partitions, timeout=30)] != ends:
        if not all(worker.is_alive() for worker in workers):
            sys.exit("a worker ended before its input did")
        time.sleep(0.2)
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()
