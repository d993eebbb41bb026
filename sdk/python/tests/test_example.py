"""The example in examples/pydantic-ai. The manual runs it against a server."""

from support import worker

from fencepost.testing import REJECT, Script, run_handler

TICKET = {"order": "A17", "complaint": "It arrived broken"}


def test_a_later_attempt_pays_only_for_the_replies_that_are_new():
    first = run_handler(worker, "support", TICKET, Script(stop_when=lambda report: report.questions))
    assert (first.state, first.usage["input_tokens"]) == ("stopped", 100)
    second = run_handler(worker, "support", TICKET, Script(checkpoints=first.checkpoints, answers=["Fine"]))
    assert (second.result["action"], second.usage["input_tokens"]) == ("refunded", 100)
    third = run_handler(worker, "support", TICKET, Script(checkpoints=second.checkpoints))
    assert (third.result, third.usage) == (second.result, {})


def test_the_model_hears_of_a_rejection_and_of_a_message():
    report = run_handler(worker, "support", TICKET, Script(answers=[REJECT], messages=["Be brief"]))
    assert (report.result["action"], report.logs) == ("declined", [])
    assert "Be brief" in str(report.checkpoints["conversation"])
