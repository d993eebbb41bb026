import datetime

import pytest
import standardwebhooks

from fencepost import VerificationError, verify_receipt, verify_webhook

SECRET = "whsec_" + "A" * 32
BODY = '{"type": "task.created"}'


def headers_at(minutes_from_now):
    at = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=minutes_from_now)
    signature = standardwebhooks.Webhook(SECRET).sign("one", at, BODY)
    return {"webhook-id": "one", "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}


def test_what_the_official_library_signs_verifies():
    assert verify_webhook(BODY, headers_at(-1), SECRET + "\n") == {"type": "task.created"}


@pytest.mark.parametrize(
    ("minutes", "changes", "cause"),
    [
        (-6, {}, "seconds from now"),
        (60, {}, "seconds from now"),
        (0, {"webhook-id": "other"}, "no signature matches"),
        (0, {"webhook-signature": "é"}, "no signature matches"),
        (0, {"webhook-timestamp": "9" * 400}, "not a time"),
    ],
)
def test_a_call_that_is_replayed_or_changed_is_refused(minutes, changes, cause):
    with pytest.raises(VerificationError, match=cause):
        verify_webhook(BODY, {**headers_at(minutes), **changes}, SECRET)


def test_no_call_verifies_without_headers_or_under_an_empty_secret():
    with pytest.raises(VerificationError, match="webhook-id"):
        verify_webhook(BODY, {}, SECRET)
    with pytest.raises(ValueError, match="whsec_"):
        verify_webhook(BODY, headers_at(0), "whsec_")


@pytest.mark.parametrize("receipt", ["", "[]", "null", '{"signatures": []}', b"\xff", {"signatures": [{"sig": 1}]}])
def test_what_is_no_receipt_is_refused(receipt):
    with pytest.raises(VerificationError, match="no receipt"):
        verify_receipt(receipt, {"keys": []})
