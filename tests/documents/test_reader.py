import asyncio
import os
import signal
import subprocess
import sys

import pytest

from toolcrib.core.errors import ToolError
from toolcrib.documents import reader as module
from toolcrib.documents.reader import Reader

# HTML's parsing rules take quadratic time over this, and it nests too gradually to be refused.
ENDLESS = (b"<div>" + b"<hr>" * 6) * 600_000


@pytest.fixture
def children(monkeypatch):
    started = []

    class Watched(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Watched)
    return started


@pytest.fixture
def read():
    reader = Reader()

    async def read(body):
        return (await reader.read("https://a.example/", "text/html", body)).text

    yield read
    reader.close()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def test_one_process_serves_page_after_page_and_ends_when_idle(read, children, monkeypatch):
    monkeypatch.setattr(module, "IDLE_SECONDS", 0.05)

    async def scenario():
        assert [await read(b"<p>a"), await read(b"<p>b")] == ["a", "b"]
        (child,) = children
        await until(lambda: child.returncode is not None)

    asyncio.run(scenario())


def test_a_page_that_never_ends_holds_up_no_other_and_can_be_stopped(read, children):
    async def scenario():
        stuck = asyncio.create_task(read(ENDLESS))
        await until(lambda: children)
        assert await read(b"<p>a") == "a"
        assert stuck.cancel()
        await until(lambda: children[0].returncode == -signal.SIGKILL)

    asyncio.run(scenario())


def test_a_small_page_that_unfolds_is_refused(read):
    page = f"<base href=/{'x' * 30_000}/><p>" + "<a href=y>a</a>" * 1000
    with pytest.raises(ToolError, match="too large"):
        asyncio.run(read(page.encode()))


@pytest.mark.parametrize("opening", [b"<div>", b"<b>x", b"<ul><li>"])
def test_runaway_nesting_is_refused(read, opening):
    with pytest.raises(ToolError, match="nests thousands"):
        asyncio.run(read(b"<p>a</p>" * 50_000 + opening * 1_000_000))


def test_a_long_page_that_leaves_out_optional_end_tags_is_read_whole(read):
    text = asyncio.run(read(b"<ul>" + "<li>東京 one".encode() * 40_000))
    assert text == "\n".join(["- 東京 one"] * 40_000)


def test_one_owners_slow_downloads_leave_processes_for_the_others(children):
    reader = Reader()

    async def scenario():
        slow = (reader.read("/", "text/html", ENDLESS, owner="ann") for _ in range(10))
        stuck = list(map(asyncio.create_task, slow))
        await until(lambda: children)
        assert (await reader.read("/", "text/html", b"<p>a", owner="bob")).text == "a"
        assert len(children) == module.DOWNLOADS_PER_OWNER + 1
        for task in stuck:
            task.cancel()
        reader.close()

    asyncio.run(scenario())


def test_a_crash_fails_one_page_only(read, children):
    async def scenario():
        doomed = asyncio.create_task(read(ENDLESS))
        await until(lambda: children)
        os.kill(children[0].pid, signal.SIGKILL)
        with pytest.raises(ToolError, match="gave up"):
            await doomed
        assert await read(b"<p>a") == "a"
        children[1].kill()
        children[1].wait()
        assert await read(b"<p>b") == "b"

    asyncio.run(scenario())


def test_one_owners_slow_files_leave_processes_for_the_others(tmp_path, children, monkeypatch):
    (tmp_path / "slow.html").write_bytes(ENDLESS)
    (tmp_path / "quick.txt").write_text("a")
    reader = Reader()

    async def read(name, owner):
        with (tmp_path / name).open("rb") as file:
            return (await reader.read_file(file, name, owner=owner)).text

    async def scenario():
        stuck = [asyncio.create_task(read("slow.html", "ann")) for _ in range(10)]
        await until(lambda: children)
        assert await read("quick.txt", "bob") == "a"
        assert len(children) == module.PROCESSES_PER_OWNER + 1
        for task in stuck:
            task.cancel()
        monkeypatch.setattr(module, "FILE_SECONDS", 0.2)
        with pytest.raises(ToolError, match="too complex to read within"):
            await read("slow.html", "bob")
        reader.close()

    asyncio.run(scenario())


def test_a_reader_process_loads_no_framework():
    script = "import sys, toolcrib.documents.formats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "selectolax" in loaded
    assert not {"pydantic", "sqlalchemy", "httpx", "PIL", "pypdfium2"} & set(loaded)
