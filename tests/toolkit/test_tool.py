import asyncio
import threading

import pytest

from toolcrib import Tool, action


def test_an_action_cannot_replace_one_of_the_base_classs_methods():
    class Forms(Tool):
        name = "forms"

        @action("read")
        def validate(self):
            return "valid"

    with pytest.raises(TypeError, match="'validate_'"):
        Forms().definition()


def test_calls_that_time_out_hold_no_more_threads_than_the_limit():
    release, started = threading.Event(), []

    class Stuck(Tool):
        name = "stuck"

        @action("read")
        def wait(self):
            started.append(threading.current_thread())
            release.wait(60)
            return "done"

    async def main():
        tool = Stuck()
        for _ in range(5):
            calls = [asyncio.wait_for(tool.execute(), 0.05) for _ in range(30)]
            ends = await asyncio.gather(*calls, return_exceptions=True)
            assert all(isinstance(end, TimeoutError) for end in ends)
        assert len(started) == 40
        release.set()
        assert await tool.execute() == "done"

    try:
        asyncio.run(main())
    finally:
        release.set()
