"""Gives an agent a task, works it under a lease, and prints the finished task."""

import json
import os
import sys
import uuid
from typing import TypeVar

import httpx

from fencepost_client import AuthenticatedClient
from fencepost_client.api.agents import put_agent
from fencepost_client.api.tasks import cancel_task, create_task, get_task, retry_task
from fencepost_client.api.work import claim_task, complete_task, heartbeat, release_task
from fencepost_client.models import AgentSpec, CancelTask, Claim, Complete, CreateTask, Heartbeat, Lease, Problem, Release

AGENT = "python-counter"
T = TypeVar("T")

client = AuthenticatedClient(
    base_url=os.environ.get("FENCEPOST_URL", "http://127.0.0.1:7420"),
    token=os.environ["FENCEPOST_TOKEN"],
    timeout=httpx.Timeout(70),  # Longer than the longest poll.
    raise_on_unexpected_status=True,
)


class Refused(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(f"{problem.status} {problem.code}: {problem.detail}")
        self.problem = problem


def ok(reply: T | Problem | None) -> T:
    if isinstance(reply, Problem):
        raise Refused(reply)
    assert reply is not None  # An unexpected status has raised already.
    return reply


def next_lease() -> Lease:
    while True:
        if leases := ok(claim_task.sync(AGENT, client=client, body=Claim(wait_seconds=30))).leases:
            return leases[0]


def work(lease: Lease) -> None:
    attempt, fence = lease.attempt.id, lease.fence
    try:
        # Long work repeats this about every third of `lease.lease_seconds`.
        ok(heartbeat.sync(attempt, client=client, body=Heartbeat(fence=fence, progress="counting")))
        result = {"words": len(str(lease.task.input_).split())}
        ok(complete_task.sync(attempt, client=client, body=Complete(fence=fence, outcome="succeeded", result=result)))
    except Refused as refused:
        if refused.problem.code != "attempt_stale":
            raise
        # The task is no longer this worker's: stop, and report no outcome.
        print(f"{attempt} is stale: {refused.problem.reason}", file=sys.stderr)
        if refused.problem.reason == "cancelled":
            # Until then, or until its lease runs out, the attempt keeps its slot and blocks a retry.
            ok(release_task.sync(attempt, client=client, body=Release(fence=fence)))


def main() -> None:
    ok(put_agent.sync(AGENT, client=client, body=AgentSpec(lease_seconds=30)))

    # If a reply is lost, send the request again under the same key. It makes no second task.
    key = str(uuid.uuid4())
    request = CreateTask(title="Count the words", agent=AGENT, input_="good fences make good neighbours")
    task = ok(create_task.sync(client=client, body=request, idempotency_key=key))
    again = ok(create_task.sync(client=client, body=request, idempotency_key=key))
    assert again.id == task.id

    # Someone cancels the task while the worker holds it, so the first fence goes stale.
    lease = next_lease()
    ok(cancel_task.sync(task.id, client=client, body=CancelTask(reason="To show a stale fence")))
    work(lease)

    ok(retry_task.sync(task.id, client=client))
    work(next_lease())

    task = ok(get_task.sync(task.id, client=client))
    print(json.dumps({"id": task.id, "state": task.state, "result": task.result}))


if __name__ == "__main__":
    main()
