import pytest

from fencepost import Client, Worker


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("localhost:7420", "t", "is not a URL"),
        ("http://localhost:7420/api/v1/", "t", "leave off /api/v1"),
        ("http://localhost:7420", "", "set FENCEPOST_TOKEN"),
        ("http://localhost:7420", "Bearer t", "how it was copied"),
    ],
)
def test_settings_that_cannot_work_are_named(monkeypatch, url, token, cause):
    monkeypatch.delenv("FENCEPOST_TOKEN", raising=False)
    with pytest.raises(ValueError, match=cause):
        Client(url, token)


def test_a_worker_that_cannot_work_says_why():
    worker = Worker()
    with pytest.raises(ValueError, match="no handler"):
        worker.run()
    with pytest.raises(TypeError, match="name the agent"):
        worker.agent(print)
    with pytest.raises(ValueError, match="concurrency is 0"):
        worker.agent("it", concurrency=0)(print)
    worker.agent("it")(print)
    with pytest.raises(ValueError, match="has a handler already"):
        worker.agent("it")(print)
