"""Puts many items in one request."""

import asyncio
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from . import _json, _limits
from ._http import TIMEOUT_SECONDS, Http, refusal
from ._json import Encoded
from .errors import ApiError
from .schema import BatchOutcomes


def count_that_fit(items: Iterable[Encoded]) -> int:
    """Says how many of the first items go in one request. The first always does."""
    count = size = 0
    for item in items:
        size += len(item.data)
        if count == _limits.BATCH_ITEMS or (count and size > _limits.BATCH_BYTES):
            break
        count += 1
    return count


@dataclass
class _Waiting:
    item: Encoded
    timeout: float
    outcome: asyncio.Future[None]

    def settle(self, error: Exception | None) -> None:
        if self.outcome.done():
            return
        if error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(None)


class Batcher:
    """Sends an item at once. The items that come meanwhile share the next request."""

    def __init__(self, http: Http, path: str) -> None:
        self._http = http
        self._path = path
        self._waiting: deque[_Waiting] = deque()
        self._sender: asyncio.Task[None] | None = None

    async def send(self, item: object, timeout: float = TIMEOUT_SECONDS) -> None:
        """Tries once, and raises if this item is refused."""
        waiting = _Waiting(Encoded(_json.dumps(item)), timeout, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        await waiting.outcome

    async def _send_all(self) -> None:
        while count := count_that_fit(waiting.item for waiting in self._waiting):
            await self._send_batch([self._waiting.popleft() for _ in range(count)])

    async def _send_batch(self, batch: list[_Waiting]) -> None:
        body = {"items": [waiting.item for waiting in batch]}
        try:
            timeout = min(waiting.timeout for waiting in batch)
            reply: BatchOutcomes = await self._http.call("POST", self._path, body, timeout=timeout)
            for waiting, outcome in zip(batch, reply["items"], strict=True):
                problem = outcome.get("error")
                waiting.settle(refusal(problem) if problem else None)
        except Exception as error:
            # A proxy that refuses a request for one item's sake must not fail the others.
            alone = (
                len(batch) > 1
                and isinstance(error, ApiError)
                and error.code == "unexpected_reply"
                and not error.transient
            )
            for waiting in batch:
                if alone:
                    await self._send_batch([waiting])
                else:
                    waiting.settle(error)
