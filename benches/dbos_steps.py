"""Prints how many steps a second DBOS workflows make together, as the median of three turns. A step does nothing.

Usage: dbos_steps.py POSTGRES_URL WORKFLOWS
"""

import statistics
import sys
import time

from dbos import DBOS  # type: ignore[import-not-found]

URL, WORKFLOWS, STEPS = sys.argv[1], int(sys.argv[2]), 300
DBOS(config={"name": "peer", "system_database_url": URL, "log_level": "ERROR"})


def act() -> int:
    return 1


def act_often() -> int:
    return sum(act_step() for _ in range(STEPS))


act_step = DBOS.step()(act)
workflow = DBOS.workflow()(act_often)


def steps_a_second() -> float:
    start = time.perf_counter()
    runs = [DBOS.start_workflow(workflow) for _ in range(WORKFLOWS)]
    done: int = sum(run.get_result(polling_interval_sec=0.01) for run in runs)
    return done / (time.perf_counter() - start)


DBOS.launch()
print(statistics.median(steps_a_second() for _ in range(3)))
DBOS.destroy()
