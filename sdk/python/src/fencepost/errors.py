"""What the package raises, and what a handler may raise."""

from .schema import Approval, Task


class FencepostError(Exception):
    """A call to the server did not succeed."""

    transient = False
    """Whether the same request may succeed later."""
    retry_after: float = 0
    """The seconds that the server asked the caller to wait."""
    idempotency_key: str | None = None
    """Sending the request again under this key cannot make it take effect twice."""


class Unreachable(FencepostError):
    """No usable reply came, so the request may or may not have taken effect."""

    transient = True


class ApiError(FencepostError):
    """The server, or something in front of it, refused the request."""

    def __init__(self, status: int, code: str, detail: str, reason: str | None = None, request_id: str = "") -> None:
        super().__init__(status, code, detail, reason, request_id)
        self.status = status
        self.code = code
        self.detail = detail
        self.reason = reason
        self.request_id = request_id
        self.transient = status in (408, 429) or status >= 500

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class VerificationError(Exception):
    """A receipt or a webhook is not what the server signed."""


class PermanentError(Exception):
    """Raise this from a handler to fail the task at once, whatever attempts remain."""


class Rejected(PermanentError):
    """A question was rejected, or nobody answered it in time. Another attempt would only ask again."""

    def __init__(self, approval: Approval) -> None:
        # The person's note stays out of the message, which becomes the task's `reason`.
        super().__init__(f"the question is {approval['state']}: {approval['title']}")
        self.approval = approval


class ChildFailed(Exception):
    """A delegated task failed or was cancelled."""

    def __init__(self, child: Task) -> None:
        super().__init__(f"{child['id']} is {child['state']}: {child.get('reason')}")
        self.child = child


class Stopped(BaseException):
    """The task is no longer this worker's. Like `KeyboardInterrupt`, it passes through `except Exception`.

    `reason` is one of the server's, such as `cancelled`, `expired` or `budget_spent`, or else `unreachable` or
    `shutdown`.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.detail} ({self.reason})"
