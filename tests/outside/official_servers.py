"""An MCP server at /mcp and an A2A agent at /a2a, from the official packages, on a port of their own choosing."""

import socket

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from mcp.server import MCPServer

tools = MCPServer("sums")


@tools.tool()
def add(a: int, b: int) -> int:
    return a + b


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([Part(text=context.get_user_input().upper())])
        await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


app = tools.streamable_http_app()
handler = DefaultRequestHandler(Shouter(), InMemoryTaskStore(), AgentCard(name="shouter"))
app.router.routes.extend(create_jsonrpc_routes(handler, "/a2a"))
listener = socket.create_server(("127.0.0.1", 0))
print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
