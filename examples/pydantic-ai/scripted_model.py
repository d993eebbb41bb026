"""A model that needs no key. It asks for a refund, and then reports what the tool said."""

from pydantic_ai import ModelMessage, ModelResponse, RequestUsage, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


def reply(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    outcomes = [part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
    if not outcomes:
        call = ToolCallPart("refund", {"cents": 1200})
    else:
        action = "refunded" if outcomes[-1] == "Refunded." else "declined"
        call = ToolCallPart(info.output_tools[0].name, {"action": action, "reply": f"Your request was {action}."})
    return ModelResponse(parts=[call], usage=RequestUsage(input_tokens=100, output_tokens=20))


scripted_model = FunctionModel(reply)
