"""Lifecycles through the Python SDK, timed as `fencepost bench` times its own: sdk.py SECONDS BATCH"""

import asyncio
import json
import secrets
import sys
import time

from fencepost import AsyncClient, Worker, schema

AT_ONCE = 64


async def main(seconds: float, batch: int) -> None:
    client = AsyncClient()
    await client.put_agent("bench")
    worker = Worker(concurrency=AT_ONCE * batch)
    created = handled = 0

    @worker.agent("bench")
    async def handle(_: object) -> None:
        nonlocal handled
        handled += 1

    async def produce() -> None:
        nonlocal created
        tasks = [
            schema.CreateTask(title="Benchmark", agent="bench", input={"data": secrets.token_hex(506)})
            for _ in range(batch)
        ]
        while time.monotonic() < started + seconds:
            await (client.create_task(**tasks[0]) if batch == 1 else client.create_tasks(tasks))
            created += batch

    working = asyncio.create_task(worker.serve())
    started = time.monotonic()
    await asyncio.gather(*(produce() for _ in range(AT_ONCE)))
    while handled < created or (await client.request("GET", "/stats"))["counts"]["succeeded"] < created:
        await asyncio.sleep(0.005)
    print(json.dumps({"lifecycles_per_second": created / (time.monotonic() - started)}))
    worker.stop()
    await working


asyncio.run(main(float(sys.argv[1]), int(sys.argv[2])))
