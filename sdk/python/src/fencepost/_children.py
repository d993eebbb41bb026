"""Delegates tasks once across attempts, and waits for them."""

import asyncio
import hashlib
import json
import time
from contextlib import nullcontext
from typing import Any

from . import _json, schema
from ._attempt import Attempt
from .errors import ChildFailed

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


class Children:
    """All of its methods run on the background thread."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._listing = asyncio.Lock()
        self._parents_slot = asyncio.Lock()
        self._left_by_earlier_attempts: list[schema.Task] | None = None
        self._latest: dict[str, schema.Task] = {}
        self._listed_at = 0.0

    async def delegate(self, task: schema.CreateTask, detached: bool) -> schema.Task:
        task = _json.loads(_json.dumps(task))
        digest = hashlib.sha256(json.dumps([task, detached], sort_keys=True, default=str).encode()).hexdigest()
        # Usage is summed for each value of a label, so a label is only the second choice.
        if task.get("reference") is None:
            task["reference"] = digest
        else:
            task["labels"] = {**task.get("labels", {}), "delegation": digest}
        async with self._listing:
            if self._left_by_earlier_attempts is None:
                is_first = self._attempt.lease["attempt"]["number"] == 1
                self._left_by_earlier_attempts = [] if is_first else await self._attempt.children()
            for child in self._left_by_earlier_attempts:
                is_same = digest in (child.get("reference"), child["labels"].get("delegation"))
                if is_same and child["state"] not in ("failed", "cancelled"):
                    self._left_by_earlier_attempts.remove(child)
                    return child
        return await self._attempt.delegate(task, detached)

    async def wait_for(self, child: schema.Task) -> Any:
        is_own = child.get("agent") == self._attempt.lease["attempt"]["agent"]
        pause = _FIRST_PAUSE_SECONDS
        while not (child := self._latest.get(child["id"], child)).get("finished_at"):
            await asyncio.sleep(pause)
            async with self._parents_slot if is_own else nullcontext():
                await self._list_unless_newer_than(pause)
                listed = self._latest.get(child["id"])
                if not listed and pause == _LONGEST_PAUSE_SECONDS:
                    raise LookupError(f"{child['id']} is not among this task's children")
                pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
                # Every slot may be held by a parent that waits, so a child that nobody has claimed runs in this one.
                if is_own and listed and _lacks_only_a_worker(listed):
                    await self._attempt.work_on(child["id"])
                    pause = _FIRST_PAUSE_SECONDS
        if child["state"] != "succeeded":
            raise ChildFailed(child)
        return child.get("result")

    async def _list_unless_newer_than(self, seconds: float) -> None:
        """One listing serves all who wait."""
        async with self._listing:
            if time.monotonic() - self._listed_at >= seconds:
                self._latest = {child["id"]: child for child in await self._attempt.children()}
                self._listed_at = time.monotonic()


def _lacks_only_a_worker(child: schema.Task) -> bool:
    blocked_by = child.get("blocked_by")
    return child["state"] == "ready" and (not blocked_by or blocked_by["kind"] == "no_runner")
