"""Workers and a client for Fencepost."""

from .client import AsyncClient, Client
from .errors import (
    ApiError,
    ChildFailed,
    FencepostError,
    PermanentError,
    Rejected,
    Stopped,
    Unreachable,
    VerificationError,
)
from .task import AsyncTask, Task
from .verify import verify_receipt, verify_webhook
from .worker import Worker

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncTask",
    "ChildFailed",
    "Client",
    "FencepostError",
    "PermanentError",
    "Rejected",
    "Stopped",
    "Task",
    "Unreachable",
    "VerificationError",
    "Worker",
    "verify_receipt",
    "verify_webhook",
]
