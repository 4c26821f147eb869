import json
import os
import re
import shutil
import subprocess
import sys
from typing import get_args

import pytest

from tests import harness
from tests.harness import ROOT, need
from toolcrib.calls.events.store import Kind

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [
    *MANUAL,
    *(ROOT / name for name in ("CONTRIBUTING.md", "CHANGELOG.md", "tools/README.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]
README = MANUAL[0].read_text("utf-8")


def anchors_of(page):
    titles = re.findall("^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return ["", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)]


def test_the_manual_has_at_most_25000_words():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= 25_000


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


def test_the_reference_and_the_schemas_are_current_and_describe_every_key():
    command = [sys.executable, ROOT / "scripts/generate.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_variable_is_in_the_reference():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "app").rglob("*.py"))
    names = set(re.findall(r'"((?:TOOLCRIB|SEARXNG)_[A-Z_]+)"', source)) - {"TOOLCRIB_MOUNTED_BY"}
    reference = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/reference/*.md"))
    assert [name for name in names if f"`{name}`" not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    prose = re.sub("```.*?```|`[^`]+`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), anchor


def test_code_names_only_pages_that_exist():
    patterns = ["app/**/*.py", "app/**/*.html", "benchmarks/**/*.py", "docker-compose*.yml"]
    patterns += ["config/*.schema.json", "profiles/*", "docker/*", "scripts/*", "Dockerfile"]
    for path in (path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()):
        for name, anchor in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", path.read_text("utf-8")):
            assert (ROOT / name).exists() and anchor in anchors_of(ROOT / name), (path, name)


def test_every_error_code_and_event_is_in_the_manual():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "app").rglob("*.py"))
    codes = re.findall(r'(?:Error|Refused)\(\s*(?:\d+,\s*)?"([A-Z_]+)"', source)
    manual = "".join(page.read_text("utf-8") for page in MANUAL)
    assert {name for name in (*codes, *get_args(Kind)) if f"`{name}`" not in manual} == set()
