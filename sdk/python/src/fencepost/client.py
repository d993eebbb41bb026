"""A client for the routes that programs use most. `request` and `pages` reach all the others."""

import asyncio
import math
import time
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from typing import Any, Self, Unpack

from . import _json, schema, verify
from ._background import blocking, blocking_iterator
from ._batches import count_that_fit
from ._http import RETRY_PAUSE_SECONDS, Http, segment
from .errors import FencepostError

_LONG_POLL_SECONDS = 30
_TASK_ENDS = ("succeeded", "failed", "cancelled", "uncertain")
_RUN_ENDS = ("succeeded", "failed", "cancelled")


class AsyncClient:
    """Calls the API. Replies are dictionaries, whose types are in `fencepost.schema`.

    `url`, `token` and `tenant` default to FENCEPOST_URL, FENCEPOST_TOKEN and FENCEPOST_TENANT. A call that gets no
    answer, a 429 or a 5xx is sent again for up to `retry_seconds`, under one idempotency key.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, tenant: str | None = None, retry_seconds: float = 60
    ) -> None:
        self._http = Http(url, token, tenant)
        self._retry_seconds = retry_seconds

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str | None] | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """Calls any JSON route, by its path under /api/v1."""
        method = method.upper()
        if method == "POST" and idempotency_key is None:
            idempotency_key = str(uuid.uuid4())
        return await self._http.call(
            method,
            path,
            body,
            query=query,
            headers=headers,
            idempotency_key=idempotency_key,
            retry_seconds=self._retry_seconds,
        )

    def pages(self, path: str, /, **query: Any) -> AsyncGenerator[Any]:
        """Gives every item of any list, and fetches each page when it is needed."""
        return self._http.pages(path, query, self._retry_seconds)

    async def put_agent(self, name: str, /, **policy: Unpack[schema.AgentSpec]) -> schema.Agent:
        """Creates an agent, or replaces its whole policy."""
        agent: schema.Agent = await self.request("PUT", f"/agents/{segment(name)}", policy)
        return agent

    async def create_task(
        self, *, idempotency_key: str | None = None, traceparent: str | None = None, **task: Unpack[schema.CreateTask]
    ) -> schema.Task:
        headers = {"traceparent": traceparent}
        created: schema.Task = await self.request(
            "POST", "/tasks", task, headers=headers, idempotency_key=idempotency_key
        )
        return created

    async def create_tasks(
        self, tasks: Iterable[schema.CreateTask], *, idempotency_key: str | None = None
    ) -> list[schema.ItemOutcome]:
        """Creates any number of tasks in batches. Each outcome has a `task` or an `error`."""
        key = idempotency_key or str(uuid.uuid4())
        unsent = deque(_json.Encoded(_json.dumps(task)) for task in tasks)
        outcomes: list[schema.ItemOutcome] = []
        try:
            while count := count_that_fit(unsent):
                body = {"items": [unsent.popleft() for _ in range(count)]}
                reply = await self.request("POST", "/batch/tasks", body, idempotency_key=f"{key}:{len(outcomes)}")
                outcomes += reply["items"]
        except FencepostError as error:
            error.idempotency_key = key
            raise
        return outcomes

    async def get_task(self, task_id: str) -> schema.Task:
        task: schema.Task = await self.request("GET", f"/tasks/{segment(task_id)}")
        return task

    async def wait_for_task(self, task_id: str, *, timeout: float | None = None) -> schema.Task:
        """Gives the task once it has finished or is `uncertain`, so look at its `state`. It may raise TimeoutError."""
        task: schema.Task = await self._wait(f"/tasks/{segment(task_id)}", _TASK_ENDS, timeout)
        return task

    async def cancel_task(self, task_id: str, reason: str | None = None) -> schema.Task:
        task: schema.Task = await self.request("POST", f"/tasks/{segment(task_id)}/cancel", {"reason": reason})
        return task

    async def retry_task(self, task_id: str) -> schema.Task:
        task: schema.Task = await self.request("POST", f"/tasks/{segment(task_id)}/retry", {})
        return task

    async def steer_task(self, task_id: str, text: str) -> schema.SteeringMessage:
        """Sends a message, which the handler gets from `task.messages()`."""
        sent: schema.SteeringMessage = await self.request("POST", f"/tasks/{segment(task_id)}/steering", {"text": text})
        return sent

    def list_tasks(
        self,
        *,
        state: schema.TaskState | None = None,
        agent: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[schema.Task]:
        label = [f"{name}:{value}" for name, value in (labels or {}).items()]
        return self.pages("/tasks", state=state, agent=agent, label=label)

    async def download(self, digest: str) -> bytes:
        """Gives an artifact's content."""
        path = f"/api/v1/artifacts/{segment(digest)}"
        return (await self._http.send("GET", path, retry_seconds=self._retry_seconds)).content

    async def start_run(
        self,
        workflow: str,
        /,
        *,
        idempotency_key: str | None = None,
        traceparent: str | None = None,
        **run: Unpack[schema.StartRun],
    ) -> schema.Run:
        path = f"/workflows/{segment(workflow)}/runs"
        headers = {"traceparent": traceparent}
        started: schema.Run = await self.request("POST", path, run, headers=headers, idempotency_key=idempotency_key)
        return started

    async def get_run(self, run_id: str) -> schema.Run:
        run: schema.Run = await self.request("GET", f"/runs/{segment(run_id)}")
        return run

    async def wait_for_run(self, run_id: str, *, timeout: float | None = None) -> schema.Run:
        """Gives the run once it has ended, so look at its `state`. It may raise TimeoutError."""
        run: schema.Run = await self._wait(f"/runs/{segment(run_id)}", _RUN_ENDS, timeout)
        return run

    async def signal_run(self, run_id: str, name: str, payload: object = None) -> schema.Signalled:
        path = f"/runs/{segment(run_id)}/signals/{segment(name)}"
        signalled: schema.Signalled = await self.request("POST", path, {"payload": payload})
        return signalled

    async def cancel_run(self, run_id: str, reason: str | None = None) -> schema.Run:
        run: schema.Run = await self.request("POST", f"/runs/{segment(run_id)}/cancel", {"reason": reason})
        return run

    def list_runs(
        self, *, state: schema.RunState | None = None, workflow: str | None = None
    ) -> AsyncGenerator[schema.Run]:
        return self.pages("/runs", state=state, workflow=workflow)

    def list_approvals(
        self, *, state: schema.ApprovalState | None = None, task_id: str | None = None, run_id: str | None = None
    ) -> AsyncGenerator[schema.Approval]:
        """Lists approvals without their `content`, which `get_approval` gives."""
        return self.pages("/approvals", state=state, task_id=task_id, run_id=run_id)

    async def get_approval(self, approval_id: str) -> schema.Approval:
        approval: schema.Approval = await self.request("GET", f"/approvals/{segment(approval_id)}")
        return approval

    async def approve(
        self, approval: schema.Approval, *, answer: object = None, note: str | None = None
    ) -> schema.Approval:
        """Approves exactly what you read. If that has changed since, the server refuses."""
        return await self._decide(
            approval, {"decision": "approve", "digest": approval["digest"], "note": note, "answer": answer}
        )

    async def reject(self, approval: schema.Approval, *, note: str | None = None) -> schema.Approval:
        return await self._decide(approval, {"decision": "reject", "digest": approval["digest"], "note": note})

    async def events(
        self,
        *,
        cursor: str | None = None,
        type: str | None = None,
        task_id: str | None = None,
        agent: str | None = None,
    ) -> AsyncGenerator[schema.Event]:
        """Follows the log for ever, and gives each event once, however often the connection breaks.

        It starts at the oldest event, or after the event whose id is `cursor`. "now" skips the past.
        """
        retry_seconds = self._retry_seconds
        while True:
            query = {"cursor": cursor, "type": type, "task_id": task_id, "agent": agent}
            async with aclosing(self._http.lines("/events/stream", query, retry_seconds)) as lines:
                async for line in lines:
                    field, _, value = line.partition(":")
                    if field == "data":
                        event: schema.Event = _json.loads(value)
                        cursor = event["id"]
                        yield event
                    elif not field and value.strip().startswith("cursor "):
                        cursor = value.split()[1]
            retry_seconds = math.inf
            await asyncio.sleep(RETRY_PAUSE_SECONDS)

    async def get_receipt(self, work_id: str, *, revision: int | None = None) -> schema.Receipt:
        """Gives the receipt of a task or a run."""
        kind = "runs" if work_id.startswith("run_") else "tasks"
        path = f"/{kind}/{segment(work_id)}/receipt"
        receipt: schema.Receipt = await self.request("GET", path, query={"revision": revision})
        return receipt

    async def get_keys(self) -> schema.Jwks:
        """Gives the public keys with which `fencepost.verify_receipt` works offline."""
        response = await self._http.send("GET", "/.well-known/jwks.json", retry_seconds=self._retry_seconds)
        keys: schema.Jwks = self._http.parse(response)
        return keys

    async def verify_receipt(self, receipt: schema.Receipt | str | bytes) -> dict[str, Any]:
        """Checks a receipt against this server's keys, and gives its statement."""
        return verify.verify_receipt(receipt, await self.get_keys())

    verify_webhook = staticmethod(verify.verify_webhook)

    async def _decide(self, approval: schema.Approval, decision: schema.Decide) -> schema.Approval:
        path = f"/approvals/{segment(approval['id'])}/decision"
        decided: schema.Approval = await self.request("POST", path, decision)
        return decided

    async def _wait(self, path: str, ends: tuple[str, ...], timeout: float | None) -> Any:
        try:
            async with asyncio.timeout(timeout):
                while True:
                    asked = time.monotonic()
                    work = await self.request("GET", path, query={"wait_seconds": _LONG_POLL_SECONDS})
                    # A newer server may have another way to finish.
                    if work["state"] in ends or work.get("finished_at"):
                        return work
                    # A server that is draining answers at once.
                    await asyncio.sleep(asked + RETRY_PAUSE_SECONDS - time.monotonic())
        except TimeoutError:
            raise TimeoutError(f"{path.rpartition('/')[2]} has not finished in {timeout} seconds") from None


class Client:
    """The synchronous twin of `AsyncClient`. Threads may share it."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, tenant: str | None = None, retry_seconds: float = 60
    ) -> None:
        self._async = AsyncClient(url, token, tenant=tenant, retry_seconds=retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = blocking(AsyncClient.close)
    request = blocking(AsyncClient.request)
    pages = blocking_iterator(AsyncClient.pages)
    put_agent = blocking(AsyncClient.put_agent)
    create_task = blocking(AsyncClient.create_task)
    create_tasks = blocking(AsyncClient.create_tasks)
    get_task = blocking(AsyncClient.get_task)
    wait_for_task = blocking(AsyncClient.wait_for_task)
    cancel_task = blocking(AsyncClient.cancel_task)
    retry_task = blocking(AsyncClient.retry_task)
    steer_task = blocking(AsyncClient.steer_task)
    list_tasks = blocking_iterator(AsyncClient.list_tasks)
    download = blocking(AsyncClient.download)
    start_run = blocking(AsyncClient.start_run)
    get_run = blocking(AsyncClient.get_run)
    wait_for_run = blocking(AsyncClient.wait_for_run)
    signal_run = blocking(AsyncClient.signal_run)
    cancel_run = blocking(AsyncClient.cancel_run)
    list_runs = blocking_iterator(AsyncClient.list_runs)
    list_approvals = blocking_iterator(AsyncClient.list_approvals)
    get_approval = blocking(AsyncClient.get_approval)
    approve = blocking(AsyncClient.approve)
    reject = blocking(AsyncClient.reject)
    events = blocking_iterator(AsyncClient.events)
    get_receipt = blocking(AsyncClient.get_receipt)
    get_keys = blocking(AsyncClient.get_keys)
    verify_receipt = blocking(AsyncClient.verify_receipt)
    verify_webhook = staticmethod(verify.verify_webhook)
