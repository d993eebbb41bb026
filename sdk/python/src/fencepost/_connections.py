"""Keeps connections to the server for the next request. It runs on the background thread."""

import ipaddress
import os
import ssl

import httpx

_MOST_IDLE = 100


class Connections:
    """Each request under way has a client of its own, with one connection.

    One shared client looks at every connection for each request, and that takes most of the time when there are many.
    """

    def __init__(self, url: str) -> None:
        self._tls = _tls() if url.startswith("https://") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._uses_proxies = not _is_loopback(httpx.URL(url).host)
        # A forked child must not use its parent's connections.
        self._idle_by_process: dict[int, list[httpx.AsyncClient]] = {}

    async def send(self, request: httpx.Request, stream: bool) -> httpx.Response:
        idle = self._idle_by_process.setdefault(os.getpid(), [])
        client = idle.pop() if idle else self._new_client()
        try:
            return await client.send(request, stream=stream)
        finally:
            # A stream is still open, and its client opens a second connection if it is used meanwhile.
            if stream or len(idle) < _MOST_IDLE:
                idle.append(client)
            else:
                await client.aclose()

    def _new_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            verify=self._tls, trust_env=self._uses_proxies, limits=httpx.Limits(max_connections=None)
        )

    async def close(self) -> None:
        for client in self._idle_by_process.pop(os.getpid(), []):
            await client.aclose()


def _tls() -> ssl.SSLContext:
    authorities = os.environ.get("FENCEPOST_CA_FILE")
    try:
        # From Python 3.13 the default context refuses a plain `openssl req` authority, which the commands accept.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if authorities else httpx.create_ssl_context()
        if authorities:
            context.load_verify_locations(authorities)
        if certificate := os.environ.get("FENCEPOST_CLIENT_CERT_FILE"):
            context.load_cert_chain(certificate, os.environ.get("FENCEPOST_CLIENT_KEY_FILE") or None)
    except OSError as error:
        raise ValueError(f"FENCEPOST_CA_FILE, or the client's certificate or key, is unusable: {error}") from error
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
