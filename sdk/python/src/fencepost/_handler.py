"""Calls a user's handler, and turns whatever happens into an outcome."""

import asyncio
import contextlib
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from . import _json, _limits
from ._attempt import Attempt, Outcome
from .errors import PermanentError, Stopped
from .task import AsyncTask, Task


class Handler:
    def __init__(self, function: Callable[[Any], Any], input_type: Any, concurrency: int) -> None:
        self.concurrency = concurrency
        self.is_async = _is_async(function)
        self._function = function
        self._adapter = None
        if input_type is not None:
            from pydantic import TypeAdapter

            self._adapter = TypeAdapter[Any](input_type)

    def run(self, attempt: Attempt) -> Outcome:
        try:
            attempt.raise_if_stopped()
            return _success(self._function(Task(attempt, self._input(attempt))))
        except BaseException as error:
            return _failure(attempt, error)

    async def run_async(self, attempt: Attempt) -> Outcome:
        """It needs an asyncio task of its own, since a stop cancels that task."""
        loop = asyncio.get_running_loop()
        running = asyncio.current_task()

        def cancel() -> None:
            if running and (stopped := attempt.tell()):
                running.cancel(str(stopped))

        def cancel_from_any_thread() -> None:
            # After a forced shutdown the loop may be closed.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(cancel)

        attempt.on_stop = cancel_from_any_thread
        try:
            attempt.raise_if_stopped()
            return _success(await self._function(AsyncTask(attempt, self._input(attempt))))
        except BaseException as error:
            # A loop that is closing cancels every task. The work is then half done, and has not failed.
            if isinstance(error, asyncio.CancelledError) and running and running.cancelling() and not attempt.tell():
                attempt.stop(Stopped("shutdown", "the handler was cancelled"))
                attempt.tell()
            return _failure(attempt, error)
        finally:
            running = None

    def _input(self, attempt: Attempt) -> Any:
        value = attempt.lease["task"].get("input")
        if self._adapter is None:
            return value
        from pydantic import ValidationError

        try:
            return self._adapter.validate_json(_json.dumps(value))
        except ValidationError as error:
            # Pydantic's own message quotes the input, which may be a private message.
            faults = (f"{'.'.join(map(str, ['input', *one['loc']]))}: {one['msg']}" for one in error.errors())
            raise _BadInput("; ".join(faults)) from None


class _BadInput(Exception):
    pass


def unsendable(cause: object) -> Outcome:
    """Another attempt would do the work again, only to fail in the same way."""
    return Outcome(reason=f"the result cannot be sent: {cause}", retry=False)


def _success(result: object) -> Outcome:
    try:
        return Outcome(result=_json.encode(result, "it", _limits.PAYLOAD_BYTES))
    except ValueError as error:
        return unsendable(error)


def _failure(attempt: Attempt, error: BaseException) -> Outcome:
    if isinstance(error, _BadInput):
        return Outcome(reason=str(error)[: _limits.REASON_CHARS], retry=False)
    # The first frame is this module's own.
    frames = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    # Lists show a reason's first line, and the server keeps only its start. A trace has both at its end.
    lines = traceback.format_exception_only(error)
    headline = next(line for line in lines if not line.startswith(" ")).strip()[: _limits.REASON_CHARS // 4]
    room = _limits.REASON_CHARS - len(headline) - 2
    if len(trace) > room:
        attempt.log("stderr", trace + "\n")
    return Outcome(reason=f"{headline}\n\n{trace[-room:]}", retry=not _is_permanent(error))


def _is_permanent(error: BaseException) -> bool:
    # A TaskGroup wraps what its tasks raise.
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(PermanentError) is not None
    return isinstance(error, PermanentError)


def _is_async(function: Callable[..., Any]) -> bool:
    # A plain wrapper around an `async def` still returns its coroutine.
    candidates = (function, inspect.unwrap(function), type(function).__call__)
    return any(inspect.iscoroutinefunction(candidate) for candidate in candidates)
