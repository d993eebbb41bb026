"""Sends an attempt's log in order, with each entry stored once."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable

from . import _background, _json, _limits, schema
from ._batches import count_that_fit
from ._http import log, retry_pause
from ._json import Encoded
from .errors import ApiError, FencepostError

_GATHER_SECONDS = 0.2
# Even if every character needs an escape, an entry of this length fits in a request.
_ENTRY_CHARS = 64_000


class LogShipper:
    def __init__(self, append: Callable[[dict[str, object]], Awaitable[schema.Appended]]) -> None:
        self._append = append
        self._unsent: deque[Encoded] = deque()
        self._sequence = 0
        self._room: float = _limits.LOG_BYTES
        self._sender: asyncio.Task[None] | None = None
        self._flushing = asyncio.Event()

    def add(self, kind: schema.LogKind, text: str, data: Encoded | None) -> None:
        """It may be called from any thread."""
        for start in range(0, len(text) or 1, _ENTRY_CHARS):
            # The entry that passes the server's limit is still sent, so that the server marks the cut.
            if self._room < 0:
                break
            piece = text[start : start + _ENTRY_CHARS]
            self._room -= len(piece) + _limits.LOG_ENTRY_OVERHEAD_BYTES + (len(data.data) if data else 0)
            self._unsent.append(Encoded(_json.dumps({"kind": kind, "text": piece, "data": data})))
            data = None
        _background.soon(self._start)

    async def flush(self) -> None:
        self._flushing.set()
        self._start()
        if self._sender:
            await self._sender

    def _start(self) -> None:
        if self._unsent and (self._sender is None or self._sender.done()):
            self._sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        await _background.wait_for_event(self._flushing, _GATHER_SECONDS)
        # A handler's thread may append meanwhile, so this goes by index.
        while count := count_that_fit(self._unsent[place] for place in range(len(self._unsent))):
            entries = [self._unsent.popleft() for _ in range(count)]
            await self._send(entries)

    async def _send(self, entries: list[Encoded]) -> None:
        while True:
            try:
                appended = await self._append({"sequence": self._sequence, "entries": entries})
            except FencepostError as error:
                # An outage is waited out, but a log that the server cannot take must not hold back the outcome.
                if not isinstance(error, ApiError) or (error.transient and error.status != 500):
                    await asyncio.sleep(retry_pause(error))
                    continue
                if error.code != "attempt_stale":
                    log.warning("%d log entries are lost: %s", len(entries), error)
                return
            self._sequence = appended["next_sequence"]
            if appended["truncated"]:
                self._room = -math.inf
                self._unsent.clear()
            return
