"""Three-step runs in DBOS, timed as `fencepost bench` times its own: peer_dbos.py DATABASE_URL SECONDS"""

import json
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

PRODUCERS = 64
STEPS = 3
INPUT = {"data": secrets.token_hex(506)}

DBOS(config={"name": "bench", "system_database_url": sys.argv[1], "log_level": "ERROR"})


@DBOS.step()
def step(_: object) -> None:
    pass


@DBOS.workflow()
def flow(value: object) -> None:
    for _ in range(STEPS):
        value = step(value)


def produce(until: float) -> int:
    runs = 0
    while time.monotonic() < until:
        flow(INPUT)
        runs += 1
    return runs


DBOS.launch()
flow(INPUT)
started = time.monotonic()
with ThreadPoolExecutor(PRODUCERS) as pool:
    finished = sum(pool.map(produce, [started + float(sys.argv[2])] * PRODUCERS))
print(json.dumps({"steps_per_second": STEPS * finished / (time.monotonic() - started)}))
DBOS.destroy()
