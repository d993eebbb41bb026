"""A worker: handlers, by the names of their agents."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from . import _background
from ._batches import Batcher
from ._claims import Claims, Stops
from ._handler import Handler
from ._http import Http
from ._leased import Server
from ._signals import calling_on_signals

Function = TypeVar("Function", bound=Callable[[Any], Any])


class Worker:
    """Claims tasks, keeps their leases while handlers run, and reports the outcomes.

    `url`, `token` and `tenant` default to FENCEPOST_URL, FENCEPOST_TOKEN and FENCEPOST_TENANT, which are read when
    the worker runs. `concurrency` is how many tasks of each agent run at once. A drain stops the handlers that are
    left after `drain_seconds`. With `carry_on`, handlers go on past their leases while the server is out of reach.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        tenant: str | None = None,
        concurrency: int = 1,
        drain_seconds: float | None = None,
        carry_on: bool = False,
    ) -> None:
        self._connection = (url, token, tenant)
        self._concurrency = _checked(concurrency)
        self._drain_seconds = drain_seconds
        self._carry_on = carry_on
        self._handlers: dict[str, Handler] = {}
        self._stops = Stops()
        self._is_running = False

    def agent(
        self, name: str, *, input: object = None, concurrency: int | None = None
    ) -> Callable[[Function], Function]:
        """Makes the function below it the handler of an agent's tasks.

        `input` is a Pydantic model, or any type that Pydantic can validate. A task that does not fit fails at once.
        """
        if not isinstance(name, str):
            raise TypeError('name the agent, as in @worker.agent("adder")')

        def register(function: Function) -> Function:
            if name in self._handlers:
                raise ValueError(f"the agent `{name}` has a handler already")
            if self._is_running:
                raise RuntimeError("add every handler before the worker runs")
            slots = self._concurrency if concurrency is None else _checked(concurrency)
            self._handlers[name] = Handler(function, input, slots)
            return function

        return register

    def run(self) -> None:
        """Works until SIGTERM, SIGINT or `stop`. If the server refuses a claim, it drains and raises `ApiError`."""
        with calling_on_signals(self.stop):
            asyncio.run(self.serve())

    async def serve(self) -> None:
        """Is `run` for a program that has an event loop, on which async handlers then run. It handles no signals."""
        if not self._handlers:
            raise ValueError("the worker has no handler: add one with @worker.agent(name)")
        if self._is_running:
            raise RuntimeError("the worker is running already")
        http = Http(*self._connection)
        server = Server(http, Batcher(http, "/batch/heartbeats"), Batcher(http, "/batch/completions"), self._carry_on)
        claims = Claims(server, asyncio.get_running_loop(), self._stops)
        running = _background.start(claims.run(self._handlers, self._drain_seconds))
        self._is_running = True
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            self.stop()
            self.stop()
            await running
            raise
        finally:
            self._is_running = False
            self._stops = Stops()

    def stop(self) -> None:
        """Claims no more, and lets the running tasks finish. A second call stops their handlers."""
        _background.soon(self._stops.request)


def _checked(concurrency: int) -> int:
    if not isinstance(concurrency, int) or concurrency < 1:
        raise ValueError(f"concurrency is {concurrency!r}, and must be a whole number from 1")
    return concurrency
