"""Commands, the file tools, transfers and documents."""

import json
import os
import sys
from base64 import b64encode

from PIL import Image

from benchmarks.neighbours import ROOM, posting
from benchmarks.neighbours.gateway import SERVER
from tests.documents.samples import rezipped, saved, xlsx
from tests.harness import in_parallel

LINE = "Größe, “quoted” and 東京: one line of a long file.\r\n"
TEXT = (LINE * (ROOM // len(LINE.encode()) - 100) + "The end.\r\n").encode()
OK = '"ok":true'


def holding(bench, name, content, **profile):
    """A new agent, with this file in its workspace."""
    agent = bench.site.agent(**profile)
    bench.site.write(f"workspaces/{agent.id}/{name}", content, wait=False)
    return agent


def case_50_commands(bench):
    send = posting(bench.site.agent(), "bash", {"command": "sleep 1; echo done"}, "done")
    return lambda _: in_parallel(send, 50)


def case_flood_of_output(bench):
    flood = {"command": "yes | head -c 500M"}
    return posting(bench.site.agent(), "bash", flood, '"truncated":true')


def case_job_that_redraws(bench):
    agent = bench.site.agent()
    job = agent.ok("bash", command=r"yes $'\e[31mx\e[1;1H' | head -c 4M", tty=True)["job_id"]
    read = {"action": "output", "job_id": job, "until": "exit"}
    return posting(agent, "bash_job", read, '"exit_code":0')


def case_write_file(bench):
    write = {"path": "a.txt", "content": "é" + "x" * ROOM}
    return posting(holding(bench, "a.txt", TEXT), "write_file", write, OK)


def case_write_held_with_its_diff(bench):
    agent = holding(bench, "a.txt", "a\n" * (ROOM // 2), require_approval=["write_file"])
    return posting(agent, "write_file", {"path": "a.txt", "content": "b\n"}, "pending_approval")


def case_100_edits(bench):
    edits = [{"old_text": "The end.\n", "new_text": "The end.\n"}] * 100
    return posting(
        holding(bench, "a.txt", TEXT), "edit_file", {"path": "a.txt", "edits": edits}, OK
    )


def case_edit_with_no_match(bench):
    edit = {"path": "a.txt", "old_text": "the end", "new_text": ""}
    return posting(holding(bench, "a.txt", TEXT), "edit_file", edit, "is close")


def case_read_the_end_of_a_file(bench):
    read = {"path": "a.txt", "offset": 20 * TEXT.count(b"\n")}
    return posting(holding(bench, "a.txt", TEXT * 20), "read_file", read, "The end")


def case_search_a_large_file(bench):
    search = {"pattern": r"(?i)the\s+end", "context": 50}
    return posting(holding(bench, "a.txt", TEXT * 5), "search_files", search, "The end")


def case_search_that_backtracks(bench):
    agent = holding(bench, "a.txt", "a" * 5000 + "!")
    return posting(agent, "search_files", {"pattern": r"^(a|aa)+\1$"}, "TIMEOUT")


def case_saved_long_result(bench):
    return posting(bench.site.agent(), "echo", {"message": "é" + "x" * ROOM}, ".results/")


def case_sandboxed_server_returns_a_file(bench):
    """The file is saved in the workspace too."""
    blob = {"uri": "file:///a.bin", "blob": b64encode(os.urandom(14_000_000)).decode()}
    result = {"content": [{"type": "resource", "resource": blob}]}
    (path := bench.folder / "result.json").write_text(json.dumps(result))
    entry = {"command": sys.executable, "args": ["-c", SERVER, str(path)], "protocol": "legacy"}
    bench.site.write_settings(
        {"mcp_servers": {"canned": {**entry, "sandbox": {"read": [str(path)]}}}}
    )
    agent = bench.site.agent(allowed_tools=["canned__*", "read_file"])
    return posting(agent, "canned__get", {}, "downloads/")


def case_list_a_huge_folder(bench):
    agent = holding(bench, "first", "")
    root = bench.site.home.workspaces / agent.id
    for number in range(60_000):  # Links are quicker to make than files.
        os.link(root / "first", root / str(number))
    return posting(agent, "list_files", {"offset": 59_999}, "first")


def case_upload(bench):
    agent = bench.site.agent()

    def send(_):
        reply = agent.request("PUT", "files/a.bin", content=(TEXT for _ in range(50)))
        assert reply.json()["bytes"] == 50 * len(TEXT), reply.text

    return send


def case_download(bench):
    agent = holding(bench, "a.bin", TEXT * 50)

    def send(_):
        with bench.site.http.stream("GET", f"/profiles/{agent.id}/files/a.bin") as reply:
            assert sum(map(len, reply.iter_raw())) == 50 * len(TEXT)

    return send


def reading(bench, name, content, expect):
    """Each round reads the file anew, since the reader keeps what it has read."""
    agent = holding(bench, name, content)
    read = posting(agent, "read_file", {"path": name}, expect)
    return lambda _: read((bench.site.home.workspaces / agent.id / name).touch())


def case_spreadsheet(bench):
    row = f'<row><c t="inlineStr"><is><t>{"Größe 東京 " * 24}</t></is></c></row>'.encode()
    sheet, end = "xl/worksheets/sheet1.xml", b"</sheetData>"
    book = rezipped(
        xlsx(Sales=[["Name"]]), sheet, lambda xml: xml.replace(end, row * 105_000 + end)
    )
    return reading(bench, "a.xlsx", book, "## Sales")


def case_image(bench):
    noise = Image.frombytes("RGB", (5000, 5000), os.urandom(75_000_000))
    return reading(bench, "a.bmp", saved(noise, "BMP"), '"files"')
