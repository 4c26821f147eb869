import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import harness
from tests.harness import ROOT, need
from tests.surface import surface

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]
README = PAGES[0].read_text("utf-8")


def test_the_readmes_commands_work(new_site, monkeypatch):
    need(shutil.which("curl"), "curl")
    need((ROOT / ".venv/installed-").exists(), "the .venv that scripts/test makes")
    start, calls = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)[:2]
    serve, test = (ROOT / line.split()[0] for line in start.splitlines())
    assert test.samefile(ROOT / "scripts/test") and os.access(test, os.X_OK)

    site = new_site()
    site.home.profiles.rmdir()
    # The script runs `toolcrib serve`, so the harness's own word for that is dropped.
    monkeypatch.setattr(harness, "TOOLCRIB", ["sh", "-c", 'shift; exec "$0" "$@"', serve])
    script = calls.replace("http://127.0.0.1:8000", site.start().url)
    options = {"cwd": site.home.root, "env": {**site.env, "no_proxy": "*"}, "text": True}
    output = subprocess.check_output(["sh", "-ec", script], **options)
    stored, found = (json.loads(reply) for reply in re.split(r'(?=\{"ok")', output)[1:])
    assert found["result"]["memories"][0]["id"] == stored["result"]["id"]


def test_the_page_of_tools_is_current():
    script = [sys.executable, "-X", "utf8", ROOT / "scripts/describe_tools.py"]
    assert (ROOT / "docs/tools.md").read_bytes() == subprocess.check_output(script)


def test_every_setting_flag_and_variable_is_documented():
    code = " ".join(re.findall("`[^`\n]+`", "".join(page.read_text("utf-8") for page in PAGES)))
    documented, names = set(re.findall(r"[\w-]+", code)), surface()
    wanted = [
        name for kind in ("settings", "profile", "variables", "commands") for name in names[kind]
    ]
    assert [name for name in wanted if re.split("[. ]", name)[-1] not in documented] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub("```.*?```|`[^`]+`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
