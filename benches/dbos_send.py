"""Prints the median time, in ms, from a send to the step that it wakes in a DBOS workflow.

Usage: dbos_send.py POSTGRES_URL SENDS
"""

import statistics
import sys
import time

from dbos import DBOS  # type: ignore[import-not-found]

URL, SENDS = sys.argv[1], int(sys.argv[2])
DBOS(config={"name": "peer", "system_database_url": URL, "log_level": "ERROR"})


def age_of(sent: float) -> float:
    return time.time() - sent


def take_all() -> list[float]:
    return [age_step(DBOS.recv(timeout_seconds=60)) for _ in range(SENDS)]


age_step = DBOS.step()(age_of)
workflow = DBOS.workflow()(take_all)

DBOS.launch()
run = DBOS.start_workflow(workflow)
for _ in range(SENDS):
    time.sleep(0.05)
    DBOS.send(run.workflow_id, time.time())
print(statistics.median(run.get_result()) * 1000)
DBOS.destroy()
