"""The thread on which all talk with the server runs, so that no user's code can hold it up.

Each call is written once, as a coroutine. `blocking` and `blocking_iterator` make its synchronous twin.
"""

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A signal handler may need the loop while its own thread has this lock.
_lock = threading.RLock()
_loop: asyncio.AbstractEventLoop | None = None


def loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="fencepost", daemon=True).start()
        return _loop


def _forget_the_parents_thread() -> None:
    global _lock, _loop
    _lock = threading.RLock()
    _loop = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_thread)


def soon(callback: Callable[[], object]) -> None:
    loop().call_soon_threadsafe(callback)


def start(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Starts a coroutine on the thread. The future is no task, so an event loop that closes does not cancel it."""
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop()))


async def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on the thread, from any event loop."""
    if asyncio.get_running_loop() is _loop:
        return await work
    return await start(work)


def wait(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on the thread, from synchronous code."""
    future = asyncio.run_coroutine_threadsafe(work, loop())
    try:
        return future.result()
    finally:
        # After a KeyboardInterrupt the call must not go on by itself.
        future.cancel()


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    """Returns when the event is set or the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def awaited(step: Awaitable[T]) -> T:
    return await step


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """Makes a method that waits for `method`, as called on the attribute `_async`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wait(method(self._async, *args, **kwargs))

    return call


def blocking_iterator(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T]],
) -> Callable[Concatenate[Any, P], Generator[T]]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        items = method(self._async, *args, **kwargs)
        try:
            while True:
                yield wait(awaited(anext(items)))
        except StopAsyncIteration:
            return
        except GeneratorExit:
            # The collector may close this on any thread, the background one included, so it does not wait.
            asyncio.run_coroutine_threadsafe(awaited(items.aclose()), loop())
            raise

    return call
