"""Keeps one lease, and finds out when it is lost."""

import asyncio
import time

from . import _background
from ._attempt import Attempt
from ._batches import Batcher
from ._http import RETRY_PAUSE_SECONDS, log
from ._json import Encoded
from .errors import ApiError, FencepostError, Stopped

# Even on a long lease, a cancellation is noticed within this time.
_LONGEST_PAUSE_SECONDS = 5.0
# News goes out before the next beat is due, but not more often than this.
_NEWS_SECONDS = 0.25


class Heartbeats:
    def __init__(self, attempt: Attempt, batcher: Batcher, carry_on: bool) -> None:
        self.is_lost = False
        """Whether the server has said so."""
        self.progress: Encoded | None = None
        self._sent_progress: Encoded | None = None
        self._attempt = attempt
        self._batcher = batcher
        self._carry_on = carry_on
        self._period = attempt.lease["lease_seconds"]
        self._renewed_at = time.monotonic()
        self._news = asyncio.Event()
        self._is_working = True

    def hurry(self) -> None:
        """It may be called from any thread."""
        if not self._news.is_set():
            _background.soon(self._news.set)

    async def keep(self) -> None:
        """Goes on after the lease seems to have run out, since a server that was down still honours it."""
        pause = min(self._period / 3, _LONGEST_PAUSE_SECONDS)
        while not self.is_lost:
            await asyncio.sleep(_NEWS_SECONDS)
            await _background.wait_for_event(self._news, self._renewed_at + pause - time.monotonic())
            self._news.clear()
            await self.beat()

    async def confirm(self) -> None:
        """Waits for the server to say whether the lease holds."""
        while not await self.beat() and not self._attempt.stopped:
            await asyncio.sleep(RETRY_PAUSE_SECONDS)

    def stop_reporting_usage(self) -> None:
        """Usage now goes with the outcome, which no budget refuses."""
        self._is_working = False

    async def send_last_progress(self) -> None:
        if self.progress is not self._sent_progress and not self.is_lost:
            await self.beat()

    async def beat(self) -> bool:
        """Says whether the server answered."""
        lease = self._attempt.lease
        progress = self.progress
        item = {
            "attempt_id": lease["attempt"]["id"],
            "fence": lease["fence"],
            "progress": None if progress is self._sent_progress else progress,
            "usage": self._attempt.usage if self._is_working else None,
        }
        sent = time.monotonic()
        try:
            await self._batcher.send(item, timeout=min(max(self._period / 3, 1), 10))
        except FencepostError as error:
            if isinstance(error, ApiError) and not error.transient:
                if error.status in (401, 404, 409) or item["progress"] is None:
                    self.lose(error)
                    return True
                log.warning("%s: the progress is lost: %s", lease["task"]["id"], error)
                self._sent_progress = progress
            elif time.monotonic() >= self._renewed_at + self._period and not self._carry_on:
                # If only this worker is cut off, another may have the task by now.
                if not self._attempt.stopped:
                    self._attempt.stop(Stopped("unreachable", "the server was out of reach until the lease ran out"))
            return False
        self._renewed_at = sent
        self._sent_progress = progress
        return True

    def lose(self, error: ApiError) -> None:
        if not self.is_lost:
            self.is_lost = True
            self._attempt.stop(Stopped(error.reason or error.code, error.detail))
