"""Threads for plain handlers. Unlike the standard pool's, they do not keep a process from exiting."""

import asyncio
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Threads:
    """Threads are used again, since handlers may keep such things as database connections in them."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._started = 0
        self._busy = 0

    async def run(self, job: Callable[[], T]) -> T:
        """The job must not raise."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[T] = loop.create_future()

        def settle(value: T) -> None:
            self._busy -= 1
            if not ended.done():
                ended.set_result(value)

        def run_and_report() -> None:
            loop.call_soon_threadsafe(settle, job())

        if self._busy == self._started:
            threading.Thread(target=self._serve, name=f"fencepost-handler-{self._started}", daemon=True).start()
            self._started += 1
        self._busy += 1
        self._jobs.put(run_and_report)
        return await ended

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job
