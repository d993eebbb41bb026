"""The client of the suite that all SDKs share, in tests/outside/sdks. It prints what it saw, as JSON."""

import asyncio
import base64
import json
import sys

from fencepost import ApiError, AsyncClient, Client, VerificationError, verify_receipt

client = Client()


def tasks():
    client.put_agent("idle", max_attempts=1)
    task = client.create_task(title="One", agent="worker", input=[["echo", 2**64 + 1]])
    ended = client.wait_for_task(task["id"])
    many = [{"title": "Many", "agent": "idle", "labels": {"a&b": "c d"}} for _ in range(1_001)]
    outcomes = client.create_tasks([*many, {"title": ""}])
    keyed = [client.create_task(title="Keyed", agent="idle", idempotency_key="mine")["id"] for _ in range(2)]
    try:
        client.wait_for_task(keyed[0], timeout=0.1)
    except TimeoutError:
        client.steer_task(keyed[0], "Hurry")
    try:
        client.create_task(title="Lost", agent="nobody")
    except ApiError as error:
        refusal = [error.status, error.code]
    return {
        "ended": [ended["state"], str(ended["result"][0])],
        "refused_items": [place for place, outcome in enumerate(outcomes) if "error" in outcome],
        "listed": len({task["id"] for task in client.list_tasks(agent="idle", labels={"a&b": "c d"})}),
        "keyed": len(set(keyed)),
        "states": [client.cancel_task(keyed[0], "Enough")["state"], client.retry_task(keyed[0])["state"]],
        "refusal": refusal,
    }


def runs():
    async def decide(verdict):
        async with AsyncClient() as client:
            run = await client.start_run("gated", input={"n": 1})
            await client.signal_run(run["id"], "go", {"word": "now"})
            while not (pending := [one async for one in client.list_approvals(state="pending", run_id=run["id"])]):
                await asyncio.sleep(0.05)
            await getattr(client, verdict)(await client.get_approval(pending[0]["id"]), note="Seen")
            return await client.wait_for_run(run["id"])

    approved = asyncio.run(decide("approve"))
    rejected = asyncio.run(decide("reject"))
    cancelled = client.cancel_run(client.start_run("gated")["id"])
    receipt = client.get_receipt(approved["id"])
    payload = base64.b64decode(receipt["payload"]).replace(b"succeeded", b"cancelled")
    return {
        "states": [approved["state"], rejected["state"], client.get_run(cancelled["id"])["state"]],
        "output": approved["output"],
        "listed": len(list(client.list_runs(workflow="gated"))),
        "signed_state": client.verify_receipt(receipt)["predicate"]["run"]["state"],
        "forged": why_not(
            verify_receipt, {**receipt, "payload": base64.b64encode(payload).decode()}, client.get_keys()
        ),
        "other_keys": why_not(verify_receipt, json.dumps(receipt), {"keys": []}),
    }


def events():
    for event in client.events(cursor="now", type="task.created"):
        print(event["task_id"], flush=True)


def webhook(body, headers, *secrets):
    headers = json.loads(headers)
    return {
        "titles": [client.verify_webhook(body.encode(), headers, secret)["task"]["title"] for secret in secrets[:2]],
        "other_secret": why_not(client.verify_webhook, body, headers, secrets[2]),
        "changed": why_not(client.verify_webhook, body + " ", headers, secrets[0]),
    }


def why_not(verify, *arguments):
    try:
        verify(*arguments)
    except VerificationError as error:
        return str(error)
    return "it verifies"


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
