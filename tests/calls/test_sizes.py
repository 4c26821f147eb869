import asyncio
import threading

import pytest
from pydantic import TypeAdapter, ValidationError

from toolcrib.calls.sizes import current_owner, off_loop
from toolcrib.core.caller import Owner
from toolcrib.core.errors import explain


def test_one_owners_work_takes_turns_and_anothers_does_not_wait():
    done, release = [], threading.Event()

    async def work(user, name, wait=False):
        current_owner.set(Owner("support", user))
        await off_loop(lambda: (wait and release.wait(30), done.append(name)))

    async def main():
        anns = asyncio.gather(work("ann", "first", wait=True), work("ann", "second"))
        await asyncio.create_task(work("bo", "other"))
        release.set()
        await anns

    asyncio.run(main())
    assert done == ["other", "first", "second"]


def test_thousands_of_invalid_values_are_counted_and_not_listed():
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(list[int]).validate_python(["x"] * 6000)
    assert explain(caught.value).startswith("6,000 values are invalid.")
