"""Counts how many more tasks of one agent may be claimed."""

import asyncio


class Slots:
    def __init__(self, count: int) -> None:
        self.free = count
        """It is below zero for a while if a parent takes back a slot that it lent."""
        self.changed = asyncio.Event()

    def take(self) -> None:
        self.free -= 1

    def give(self) -> None:
        self.free += 1
        self.changed.set()
