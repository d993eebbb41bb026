"""JSON in which no number loses a digit."""

import dataclasses
import datetime
import enum
import json
import re
import secrets
import uuid
from decimal import Decimal
from typing import Any

# `json` cannot write text as it stands, so a string that no user can guess holds its place.
_MARK = secrets.token_hex(16)
_MARKED = re.compile(f'"{_MARK}(\\d+)"')
# Python refuses to convert more than 4,300 digits to an `int`.
_MAX_INT_DIGITS = 4_300


class Encoded:
    """A value that is JSON already, and so cannot change or fail on its way to the server."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def decode(self) -> Any:
        return loads(self.data)


def loads(data: bytes | str) -> Any:
    return json.loads(data, parse_int=lambda text: int(text) if len(text) <= _MAX_INT_DIGITS else Decimal(text))


def dumps(value: object) -> bytes:
    verbatim: list[str] = []

    def convert(other: object) -> object:
        if isinstance(other, Encoded):
            verbatim.append(other.data.decode())
        elif isinstance(other, Decimal) and other.is_finite():
            verbatim.append(str(other))
        else:
            return _plain(other)
        return f"{_MARK}{len(verbatim) - 1}"

    text = json.dumps(value, default=convert, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    if verbatim:
        text = _MARKED.sub(lambda found: verbatim[int(found[1])], text)
    # Half a surrogate pair has no UTF-8, and this writes the JSON escape for it.
    return text.encode(errors="backslashreplace")


def encode(value: object, what: str, max_bytes: int) -> Encoded:
    """Encodes a user's value, or raises a `ValueError` that says why the server could not take it."""
    try:
        data = dumps(value)
    except Exception as error:
        raise ValueError(f"{what} is not JSON: {error}") from error
    if len(data) > max_bytes:
        raise ValueError(f"{what} has {len(data):,} bytes, and the limit is {max_bytes:,}")
    return Encoded(data)


def _plain(value: object) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, uuid.UUID):
        return str(value)
    raise TypeError(f"it holds a value of the type `{type(value).__name__}`")
