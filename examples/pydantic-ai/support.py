"""A Pydantic AI agent behind a Fencepost worker. Set MODEL to use a real model, and not the script."""

import os
from typing import Literal

from pydantic import BaseModel
from pydantic_ai import Agent, ModelMessagesTypeAdapter, RunContext
from scripted_model import scripted_model

from fencepost import AsyncTask, Rejected, Worker


class Ticket(BaseModel):
    order: str
    complaint: str


class Resolution(BaseModel):
    action: Literal["refunded", "declined"]
    reply: str


agent = Agent(
    os.environ.get("MODEL") or scripted_model,
    deps_type=AsyncTask[Ticket],
    output_type=Resolution,
    instructions="Resolve the customer's ticket. Refund an order that arrived damaged.",
)


@agent.tool
async def refund(context: RunContext[AsyncTask[Ticket]], cents: int) -> str:
    """Refunds the ticket's order, if a person agrees."""
    task = context.deps
    try:
        await task.ask(f"Refund {cents} cents for order {task.input.order}?", content=task.input)
    except Rejected:
        return "A person declined the refund."
    # This is where a shop would call its payment service, which pays once for each key.
    task.log(f"Refunding {cents} cents, with the idempotency key {task.effect_key}", kind="tool_call")
    return "Refunded."


worker = Worker(concurrency=8)


@worker.agent("support", input=Ticket)
async def resolve(task: AsyncTask[Ticket]) -> Resolution:
    history = ModelMessagesTypeAdapter.validate_python(await task.load_checkpoint("conversation", []))
    prompt = None if history else task.input.model_dump_json()
    async with agent.iter(prompt, message_history=history, deps=task) as run:
        async for node in run:
            if Agent.is_model_request_node(node):
                for message in await task.messages():
                    run.enqueue(message["text"])
            # A reply from the history has been paid for and saved already.
            elif Agent.is_call_tools_node(node) and node.model_response not in history:
                usage = node.model_response.usage
                task.add_usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
                messages = ModelMessagesTypeAdapter.dump_python(run.all_messages(), mode="json")
                await task.save_checkpoint("conversation", messages)
    assert run.result
    return run.result.output


if __name__ == "__main__":
    worker.run()
