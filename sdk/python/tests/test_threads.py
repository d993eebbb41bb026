import asyncio
import sys
import threading

import pytest

from fencepost._threads import Threads


def test_threads_are_used_again_and_their_turns_are_short_only_while_there_are_many():
    usual = sys.getswitchinterval()
    threads = Threads()
    barrier = threading.Barrier(10)

    def meet():
        barrier.wait()
        return threading.get_ident()

    async def two_rounds():
        return [set(await asyncio.gather(*(threads.run(meet) for _ in range(10)))) for _ in range(2)]

    first, second = asyncio.run(two_rounds())
    assert first == second
    assert sys.getswitchinterval() == pytest.approx(0.001, rel=0.01)
    threads.close()
    assert sys.getswitchinterval() == pytest.approx(usual, rel=0.01)
