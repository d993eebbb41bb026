"""Claims tasks and hands them to their handlers, until the worker stops. It all runs on the background thread."""

import asyncio
import functools
import math
import time
import uuid
from collections.abc import Coroutine
from typing import Any

from . import _background, _limits, schema
from ._attempt import Attempt, Outcome
from ._handler import Handler
from ._http import RETRY_PAUSE_SECONDS, log, retry_pause, segment
from ._json import dumps
from ._leased import LeasedAttempt, Server
from ._threads import Threads
from .errors import ApiError, FencepostError, Stopped

# A claim is never cut off, since its leases could be on their way. So an idle worker takes this long to stop.
_LONG_POLL_SECONDS = 3
_CLAIM_TIMEOUT_SECONDS = 30
# Handlers that are stopped for a shutdown have this long to end.
_LAST_SECONDS = 5


class Claims:
    def __init__(self, server: Server, handlers_loop: asyncio.AbstractEventLoop, stops: "Stops") -> None:
        self._server = server
        self._handlers_loop = handlers_loop
        self._stops = stops
        self._threads = Threads()
        self._attempts: set[LeasedAttempt] = set()
        self._jobs: set[asyncio.Task[None]] = set()
        self._all_ended = asyncio.Event()
        self._error: BaseException | None = None

    async def run(self, handlers: dict[str, Handler], drain_seconds: float | None) -> None:
        slot_freed = {agent: asyncio.Event() for agent in handlers}
        for agent, handler in handlers.items():
            self._spawn(self._claim_until_stopped(agent, handler, slot_freed[agent]))
        await self._stops.drain.wait()
        log.warning("stopping; tasks left to finish: %d", len(self._attempts))
        for event in slot_freed.values():
            event.set()
        waits = [asyncio.create_task(event.wait()) for event in (self._all_ended, self._stops.now)]
        await asyncio.wait(waits, timeout=drain_seconds, return_when=asyncio.FIRST_COMPLETED)
        for attempt in self._attempts:
            if not attempt.stopped:
                attempt.stop(Stopped("shutdown", "the worker is stopping"))
        await _background.wait_for_event(self._all_ended, _LAST_SECONDS)
        for left in [*waits, *self._jobs]:
            left.cancel()
        self._threads.close()
        await self._server.http.close()
        if self._error:
            raise self._error

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        job = asyncio.create_task(work)
        self._jobs.add(job)
        job.add_done_callback(self._reap)
        return job

    def _reap(self, job: asyncio.Task[None]) -> None:
        self._jobs.remove(job)
        if not job.cancelled() and (error := job.exception()):
            self._error = self._error or error
            self._stops.drain.set()
        if not self._jobs:
            self._all_ended.set()

    async def _claim_until_stopped(self, agent: str, handler: Handler, slot_freed: asyncio.Event) -> None:
        running: set[asyncio.Task[None]] = set()

        def free_slot(job: asyncio.Task[None]) -> None:
            running.remove(job)
            slot_freed.set()

        while not self._stops.drain.is_set():
            if len(running) == handler.concurrency:
                slot_freed.clear()
                await slot_freed.wait()
                continue
            asked = time.monotonic()
            leases, is_replay = await self._claim(agent, min(handler.concurrency - len(running), _limits.BATCH_ITEMS))
            for lease in leases:
                attempt = self._attempt(lease, agent, handler)
                if self._stops.drain.is_set():
                    self._spawn(attempt.give_back("release"))
                else:
                    job = self._spawn(self._work(attempt, handler, is_replay))
                    running.add(job)
                    job.add_done_callback(free_slot)
            if not leases:
                # A server that is draining answers at once.
                await _background.wait_for_event(self._stops.drain, asked + RETRY_PAUSE_SECONDS - time.monotonic())

    async def _claim(self, agent: str, count: int) -> tuple[list[schema.Lease], bool]:
        """All tries have one key, so the server repeats the leases of a reply that was lost."""
        http = self._server.http
        path = f"/api/v1/agents/{segment(agent)}/claim"
        body = dumps(schema.Claim(max=count, wait_seconds=_LONG_POLL_SECONDS))
        key = str(uuid.uuid4())
        while True:
            try:
                response = await http.send("POST", path, body, idempotency_key=key, timeout=_CLAIM_TIMEOUT_SECONDS)
                claimed: schema.Claimed = http.parse(response)
                return claimed["leases"], "idempotent-replayed" in response.headers
            except FencepostError as error:
                if isinstance(error, ApiError) and not error.transient:
                    hint = "; create the agent with `fencepost apply`" if error.detail == "no such agent" else ""
                    detail = f"cannot claim for the agent `{agent}`: {error.detail}{hint}"
                    raise ApiError(error.status, error.code, detail, request_id=error.request_id) from None
                if self._stops.drain.is_set():
                    return [], False
                await _background.wait_for_event(self._stops.drain, retry_pause(error))

    def _attempt(self, lease: schema.Lease, agent: str, handler: Handler) -> LeasedAttempt:
        def work_on(child_id: str) -> asyncio.Future[None]:
            # The child has a lease of its own, and does not end with its parent's wait.
            return asyncio.shield(self._spawn(self._start(child_id, agent, handler)))

        return LeasedAttempt(lease, self._server, work_on)

    async def _start(self, task_id: str, agent: str, handler: Handler) -> None:
        try:
            lease = await self._server.http.call("POST", f"/tasks/{task_id}/attempts", {}, retry_seconds=math.inf)
        except ApiError:
            # Another worker was first. Any other cause shows when the parent looks again.
            return
        attempt = self._attempt(lease, agent, handler)
        if lease["attempt"]["agent"] == agent:
            await self._work(attempt, handler, may_be_replay=True)
        else:
            await attempt.give_back("release")

    async def _work(self, attempt: LeasedAttempt, handler: Handler, may_be_replay: bool) -> None:
        self._attempts.add(attempt)
        try:
            await attempt.work(functools.partial(self._handle, handler), may_be_replay)
        finally:
            self._attempts.remove(attempt)

    async def _handle(self, handler: Handler, attempt: Attempt) -> Outcome:
        if handler.is_async:
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(handler.run_async(attempt), self._handlers_loop)
            )
        return await self._threads.run(lambda: handler.run(attempt))


class Stops:
    """The first request to stop drains the worker, and the second stops its handlers."""

    def __init__(self) -> None:
        self.drain = asyncio.Event()
        self.now = asyncio.Event()

    def request(self) -> None:
        (self.now if self.drain.is_set() else self.drain).set()
