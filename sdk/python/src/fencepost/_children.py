"""Delegates tasks once across attempts, and waits for them."""

import asyncio
import hashlib
import json
import time
from contextlib import nullcontext
from typing import Any

from . import _json, _limits, schema
from ._attempt import Attempt
from .errors import ChildFailed

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


class Children:
    """All of its methods run on the background thread."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._agent = attempt.lease["attempt"]["agent"]
        self._lock = asyncio.Lock()
        self._left_by_earlier_attempts: list[schema.Task] | None = None
        self._latest: dict[str, schema.Task] = {}
        self._listed_at = 0.0

    async def delegate(self, task: schema.CreateTask, detached: bool) -> schema.Task:
        task = _json.loads(_json.dumps(task))
        if task.get("reference") is None:
            content = json.dumps([task, detached], sort_keys=True, default=str)
            task["reference"] = f"delegated:{hashlib.sha256(content.encode()).hexdigest()}"
        agent = task.get("agent") or self._agent
        if agent == self._agent and task.get("priority") is None:
            # Otherwise a slot that a waiting parent lends would go to the next parent in the queue.
            task["priority"] = min(self._attempt.lease["task"]["priority"] + 1, _limits.PRIORITY)
        async with self._lock:
            if self._left_by_earlier_attempts is None:
                is_first = self._attempt.lease["attempt"]["number"] == 1
                self._left_by_earlier_attempts = [] if is_first else await self._attempt.children()
            for child in self._left_by_earlier_attempts:
                is_same = (child.get("reference"), child.get("agent")) == (task["reference"], agent)
                if is_same and child["state"] not in ("failed", "cancelled"):
                    self._left_by_earlier_attempts.remove(child)
                    return child
        return await self._attempt.delegate(task, detached)

    async def wait_for(self, child: schema.Task) -> Any:
        # The child may need the very slot that its parent has.
        with self._attempt.lending_the_slot() if child.get("agent") == self._agent else nullcontext():
            pause = _FIRST_PAUSE_SECONDS
            while not (child := self._latest.get(child["id"], child)).get("finished_at"):
                await asyncio.sleep(pause)
                await self._list_unless_newer_than(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
        if child["state"] != "succeeded":
            raise ChildFailed(child)
        return child.get("result")

    async def _list_unless_newer_than(self, seconds: float) -> None:
        """One listing serves all who wait."""
        async with self._lock:
            if time.monotonic() - self._listed_at >= seconds:
                self._latest = {child["id"]: child for child in await self._attempt.children()}
                self._listed_at = time.monotonic()
