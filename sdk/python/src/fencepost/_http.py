"""Requests to the server: its address, its errors, and sending a request again."""

import asyncio
import contextlib
import logging
import os
import random
import time
import uuid
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from . import _background, _json, _limits
from ._connections import Connections
from .errors import ApiError, FencepostError, Unreachable

log = logging.getLogger("fencepost")

TIMEOUT_SECONDS = 60.0
# After an outage, a lease lasts for one more period, and the shortest period is a second.
RETRY_PAUSE_SECONDS = 0.5
# The server may ask for a long wait, but a limit can be raised in the meantime.
_LONGEST_RETRY_PAUSE_SECONDS = 30
# The server sends a keep-alive every 10 seconds.
STREAM_SILENCE_SECONDS = 30.0


def segment(text: str) -> str:
    return quote(text, safe="")


def refusal(problem: Mapping[str, Any]) -> ApiError:
    error = ApiError(
        problem["status"], problem["code"], problem["detail"], problem.get("reason"), problem.get("request_id", "")
    )
    error.retry_after = problem.get("retry_after_seconds") or 0
    return error


def retry_pause(error: FencepostError) -> float:
    """Gives the time until the next try. It is random in part, so that workers do not all return at once."""
    return max(min(error.retry_after, _LONGEST_RETRY_PAUSE_SECONDS), RETRY_PAUSE_SECONDS * random.uniform(0.5, 1))


class Http:
    def __init__(self, url: str | None, token: str | None, tenant: str | None) -> None:
        self.url = (url or os.environ.get("FENCEPOST_URL") or "http://127.0.0.1:7420").strip().rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise ValueError(f"`{self.url}` is not a URL such as http://127.0.0.1:7420")
        if self.url.endswith("/api/v1"):
            raise ValueError(f"`{self.url}`: leave off /api/v1")
        token = (token or os.environ.get("FENCEPOST_TOKEN", "")).strip()
        if not token:
            raise ValueError(f"no token for {self.url}: set FENCEPOST_TOKEN")
        if not all("!" <= character <= "~" for character in token):
            raise ValueError("the token has characters that no token has; check how it was copied")
        self._headers = {"authorization": f"Bearer {token}", "user-agent": "fencepost-python"}
        if tenant := tenant or os.environ.get("FENCEPOST_TENANT"):
            self._headers["fencepost-tenant"] = tenant
        self._connections = Connections(self.url)
        self._has_answered = False
        self._is_out_of_reach = False

    async def close(self) -> None:
        await _background.run(self._connections.close())

    async def call(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        """Calls a JSON route under /api/v1. The options are those of `send`."""
        content = None if body is None else _json.dumps(body)
        return self.parse(await self.send(method, f"/api/v1{path}", content, **options))

    def parse(self, response: httpx.Response) -> Any:
        try:
            return _json.loads(response.content) if response.content else None
        except ValueError:
            raise self._foreign(response) from None

    async def pages(self, path: str, query: Mapping[str, Any], retry_seconds: float) -> AsyncGenerator[Any]:
        query = {"limit": _limits.PAGE_ITEMS, **query}
        while True:
            page = await self.call("GET", path, query=query, retry_seconds=retry_seconds)
            for item in page["items"]:
                yield item
            # A list of events always has a cursor, and says in `has_more` whether to follow it.
            if not page.get("has_more", page.get("next_cursor")):
                return
            query = {**query, "cursor": page["next_cursor"]}

    async def send(
        self,
        method: str,
        path: str,
        content: bytes | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str | None] | None = None,
        idempotency_key: str | None = None,
        retry_seconds: float = 0,
        timeout: float = TIMEOUT_SECONDS,
        stream: bool = False,
    ) -> httpx.Response:
        """Sends a request, again and again for `retry_seconds` if need be. A POST then has one key for all tries."""
        if method == "POST" and retry_seconds and idempotency_key is None:
            idempotency_key = str(uuid.uuid4())
        given = {"content-type": "application/json", "idempotency-key": idempotency_key, **(headers or {})}
        request = httpx.Request(
            method,
            self.url + path,
            content=content,
            params={name: value for name, value in (query or {}).items() if value is not None} or None,
            headers={**self._headers, **{name: value for name, value in given.items() if value is not None}},
            extensions={"timeout": httpx.Timeout(timeout, connect=min(timeout, 10)).as_dict()},
        )
        deadline = time.monotonic() + retry_seconds
        while True:
            try:
                return await _background.run(self._send_once(request, stream))
            except FencepostError as error:
                error.idempotency_key = idempotency_key
                pause = retry_pause(error)
                if not error.transient or time.monotonic() + max(pause, error.retry_after) > deadline:
                    raise
            await asyncio.sleep(pause)

    async def lines(self, path: str, query: Mapping[str, Any], retry_seconds: float) -> AsyncGenerator[str]:
        """Gives the whole lines of a stream, until it ends or breaks."""
        response = await self.send(
            "GET",
            f"/api/v1{path}",
            query=query,
            retry_seconds=retry_seconds,
            timeout=STREAM_SILENCE_SECONDS,
            stream=True,
        )
        try:
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                raise self._foreign(response)
            # httpx would also split at U+2028 and the like, which JSON may hold.
            chunks = response.aiter_bytes()
            rest = b""
            with contextlib.suppress(httpx.TransportError):
                while chunk := await _background.run(_background.awaited(anext(chunks, b""))):
                    *whole, rest = (rest + chunk).split(b"\n")
                    for line in whole:
                        yield line.decode()
        finally:
            await _background.run(response.aclose())

    async def _send_once(self, request: httpx.Request, stream: bool) -> httpx.Response:
        with self._noting_outages():
            response = await self._connections.send(request, stream)
            if response.is_success:
                self._has_answered = True
                return response
            await response.aread()
            try:
                error: FencepostError = refusal(_json.loads(response.content))
            except (ValueError, KeyError, TypeError):
                error = self._foreign(response)
            raise error

    @contextlib.contextmanager
    def _noting_outages(self) -> Iterator[None]:
        """Logs the start and the end of an outage, and not each failed try."""
        try:
            try:
                yield
            except httpx.LocalProtocolError as error:
                raise ValueError(f"the request cannot be sent: {error}") from error
            except httpx.RequestError as error:
                raise Unreachable(f"cannot reach the server at {self.url}: {error!r}") from error
        except FencepostError as error:
            is_rate_limit = isinstance(error, ApiError) and error.status == 429
            if error.transient and not is_rate_limit and not self._is_out_of_reach:
                self._is_out_of_reach = True
                log.warning("%s", error)
            raise
        if self._is_out_of_reach:
            self._is_out_of_reach = False
            log.warning("the server at %s answers again", self.url)

    def _foreign(self, response: httpx.Response) -> FencepostError:
        status = response.status_code
        detail = f"{self.url} answered {status} {response.reason_phrase}, and not as Fencepost would"
        # A proxy that finds its servers by itself answers 404 while the server restarts.
        if status == 404 and self._has_answered:
            return Unreachable(detail)
        return ApiError(status, "unexpected_reply", detail)
