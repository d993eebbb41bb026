"""Checks what the server has signed. Neither check needs a connection."""

import base64
import hmac
import time
from collections.abc import Mapping
from typing import Any

from . import _json, schema
from .errors import VerificationError

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_RECEIPT_KINDS = "urn:fencepost:receipt:"


def verify_receipt(receipt: schema.Receipt | str | bytes, keys: schema.Jwks) -> dict[str, Any]:
    """Gives a receipt's statement, or raises VerificationError. It needs the extra `fencepost[receipts]`."""
    try:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    except ImportError as error:
        raise ImportError("verifying a receipt needs Ed25519: pip install cryptography") from error

    text = receipt.encode() if isinstance(receipt, str) else receipt
    try:
        envelope = _json.loads(text) if isinstance(text, bytes) else text
        [signature] = envelope["signatures"]
        key_id = signature["keyid"]
        signed = _from_base64(signature["sig"])
        payload = _from_base64(envelope["payload"])
        payload_type = envelope["payloadType"]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise VerificationError(f"it is no receipt with one signature: {error!r}") from error
    key = next((key for key in keys["keys"] if key["kid"] == key_id), None)
    if key is None:
        raise VerificationError(f"there is no key {key_id!r}: the keys are another server's, or older than the receipt")
    message = f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(payload)} ".encode() + payload
    try:
        Ed25519PublicKey.from_public_bytes(_from_base64(key["x"])).verify(signed, message)
    except InvalidSignature:
        raise VerificationError("the signature does not match, so the receipt has been changed") from None
    statement: dict[str, Any] = _json.loads(payload)
    if payload_type != _PAYLOAD_TYPE or not statement.get("predicateType", "").startswith(_RECEIPT_KINDS):
        raise VerificationError("it is signed, but is no receipt")
    return statement


def verify_webhook(
    body: bytes | str, headers: Mapping[str, str], secret: str, *, tolerance_seconds: float = 300
) -> schema.Event:
    """Gives the event in a subscription's call, or raises VerificationError. `body` must be just as it came."""
    if not isinstance(body, bytes | str):
        raise TypeError("the signature is over the body as it came, so pass that, and not parsed JSON")
    try:
        key = _from_base64(secret.strip().removeprefix("whsec_"))
    except ValueError:
        key = b""
    if not key:
        raise ValueError("a webhook's secret is `whsec_` followed by base64")
    named = {name.lower(): value for name, value in headers.items()}
    try:
        call_id, timestamp, signatures = (named[f"webhook-{name}"] for name in ("id", "timestamp", "signature"))
        is_recent = abs(time.time() - int(timestamp)) <= tolerance_seconds
    except KeyError as missing:
        raise VerificationError(f"the header {missing} is missing") from None
    except (ValueError, OverflowError):
        raise VerificationError("the header 'webhook-timestamp' is not a time") from None
    if not is_recent:
        raise VerificationError(f"the call's time is more than {tolerance_seconds} seconds from now")
    content = body.encode() if isinstance(body, str) else body
    signed = f"{call_id}.{timestamp}.".encode(errors="replace") + content
    expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    if not any(hmac.compare_digest(expected, one) for one in signatures.encode(errors="replace").split()):
        raise VerificationError("no signature matches: the body has been changed, or the secret is another")
    event: schema.Event = _json.loads(content)
    return event


def _from_base64(text: str) -> bytes:
    """Reads either alphabet, with or without padding."""
    standard = text.replace("-", "+").replace("_", "/").rstrip("=")
    return base64.b64decode(standard + "=" * (-len(standard) % 4), validate=True)
