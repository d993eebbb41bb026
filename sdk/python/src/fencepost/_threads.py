"""Threads for plain handlers. Unlike the standard pool's, they do not keep a process from exiting."""

import asyncio
import queue
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# A heartbeat gives up the GIL dozens of times, and each time waits for busy handlers to take their turns.
# So turns get shorter as threads are added, down to where switching would cost more than it gains.
_ALL_TURNS_SECONDS = 0.01
_SHORTEST_TURN_SECONDS = 0.0005


class Threads:
    """Threads are used again, since handlers may keep such things as database connections in them."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._started = 0
        self._busy = 0
        self._usual_turn = sys.getswitchinterval()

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
            turn = max(_ALL_TURNS_SECONDS / self._started, _SHORTEST_TURN_SECONDS)
            sys.setswitchinterval(min(turn, self._usual_turn))
        self._busy += 1
        self._jobs.put(run_and_report)
        return await ended

    def close(self) -> None:
        sys.setswitchinterval(self._usual_turn)
        for _ in range(self._started):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job
