import hashlib
import json
import re
import shutil

import pytest

from tests.harness import LEGACY_HOME, eventually
from toolcrib.core.errors import ConfigError
from toolcrib.core.home import Home
from toolcrib.features.directives.sections import Directives

RULES = """# Title
Dropped.

## Humor & Play Mode
Jokes at 4 °C. <!-- inline -->
<!-- a whole line -->
Second line.

<!--
## Retired
Gone.
-->
## Code
```sh
## not a heading
<!-- kept -->
```
### Deeper
Use `<!--` freely.

## Empty

## humor_play  mode
Again.
"""


def sections(tmp_path, data):
    (tmp_path / "directives").mkdir(exist_ok=True)
    (tmp_path / "directives/shared.md").write_bytes(data)
    (tmp_path / "directives/README.md").write_text("## Not a rule\nNo.")
    return [(each.id, each.heading, each.body) for each in Directives(Home(tmp_path)).sections()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_is_cut_at_its_headings_however_it_was_saved(tmp_path, encoding, newline):
    code = "```sh\n## not a heading\n<!-- kept -->\n```\n### Deeper\nUse `<!--` freely."
    assert sections(tmp_path, RULES.replace("\n", newline).encode(encoding)) == [
        ("shared.humor_play_mode", "Humor & Play Mode", "Jokes at 4 °C. \nSecond line."),
        ("shared.code", "Code", code),
        ("shared.humor_play_mode_2", "humor_play  mode", "Again."),
    ]


@pytest.fixture(scope="module")
def scout(plain_site):
    shutil.copytree(LEGACY_HOME / "directives", plain_site.home.directives, dirs_exist_ok=True)
    plain_site.write("directives/scribe.md", "## Ink\nBlue only.")
    return plain_site.agent(directives={"scopes": ["shared", "scout"], "max_sections": 1})


def test_a_scope_is_filled_for_each_caller_and_no_id_spells_another(scout, plain_site):
    plain_site.write("directives/team-red.md", "## Colour\nWear red.")
    agent = plain_site.agent(directives={"scopes": ["team-{conversation}", "{user}"]})

    def listed(user, conversation):
        who = {"Toolcrib-User": user, "Toolcrib-Conversation": conversation}
        return agent.post("directives", '{"action": "list"}', who).json()["result"]

    eventually(lambda: listed("ann", "red")["count"] == 1)
    assert listed("ann", "blue")["count"] == 0
    for user in ("scout", "shared", "team-red"):
        assert "would spell" in listed(user, "blue")["message"]
    assert "Toolcrib-Conversation" in agent.fails("directives.list")["message"]


def test_search_list_and_get_stay_within_the_profiles_scopes(scout):
    quiet = {"heading": "Quiet Hours", "body": "Send no mail between 22:00 and 07:00."}
    found = scout.ok("directives.search", query="sending mail in quiet hours, or a purchase")
    assert found["sections"] == [{**quiet, "scope": "shared"}]
    assert scout.ok("directives.list", scope="scout")["headings"] == [
        {"heading": "Greenhouse Watch", "scope": "scout", "source": "directives/scout.md"}
    ]
    assert scout.ok("directives.list")["count"] == 4
    for name in ("quiet HOURS", "shared.quiet_hours"):
        assert scout.ok("directives.get", heading=name)["body"] == quiet["body"]
    assert scout.fails("directives.get", heading="Ink")["error"] == "NOT_FOUND"
    assert scout.fails("directives.list", scope="scribe")["error"] == "PERMISSION_DENIED"
    assert scout.ok("directives.search", query="blue ink")["count"] == 0


def test_an_existing_manifest_compares_as_unchanged_where_the_text_is(scout):
    changes = scout.ok("directives.changes")
    assert changes["unchanged_count"] == 2
    assert {kind: [e["id"] for e in changes[kind]] for kind in ("added", "removed", "changed")} == {
        "added": ["scout.greenhouse_watch"],
        "removed": ["shared.greetings"],
        "changed": ["shared.quiet_hours"],
    }
    listed = {entry["id"]: entry for entry in scout.ok("directives.manifest")["directives"]}
    assert (listed["shared.spending"]["risk"], len(listed)) == ("high", 4)


def test_an_edit_shows_with_no_restart(plain_site):
    agent = plain_site.agent()
    for body in ("First.", "Later."):
        plain_site.write(f"directives/{agent.id}.md", f"## Own\n{body}")
        assert agent.ok("directives.get", heading="Own")["body"] == body


@pytest.mark.slow
def test_the_manifest_command_keeps_hand_set_fields_and_never_overwrites_a_broken_file(new_site):
    site = new_site()
    shutil.copytree(LEGACY_HOME / "directives", site.home.directives)
    path = site.home.directives / "manifest.json"
    site.run("manifest")
    listed = {entry["id"]: entry for entry in json.loads(path.read_text())["directives"]}
    watch = "Greenhouse Watch\nReport any night below 4 °C."
    assert listed["scout.greenhouse_watch"]["sha256"] == hashlib.sha256(watch.encode()).hexdigest()
    assert listed["scout.greenhouse_watch"]["risk"] == "low"
    assert listed["shared.spending"]["risk"] == "high"
    assert "shared.greetings" not in listed

    path.write_text('{\n"directives": [,')
    assert "directives/manifest.json:2" in site.run("manifest", check=False).stderr
    assert path.read_text() == '{\n"directives": [,'


def test_following_the_advice_reads_a_long_manifest_whole(plain_site):
    agent = plain_site.agent(directives={"scopes": ["many"]})
    plain_site.write(
        "directives/many.md", "".join(f"## Rule {n}\n{'word ' * 50}\n" for n in range(200))
    )
    first = agent.ok("directives.manifest")
    rest = agent.ok("directives.manifest", offset=first["truncated"].strip(".").partition("=")[2])
    assert len({each["id"] for each in first["directives"] + rest["directives"]}) == 200


def test_another_encoding_is_refused_with_its_line(tmp_path):
    data = "## Café\nGrüße aus Köln ".encode() + b"\x92" + " à bientôt.".encode()
    with pytest.raises(ConfigError, match=r"shared.md:2: .*save it as UTF-8"):
        sections(tmp_path, data)


@pytest.mark.slow
def test_a_heading_without_its_space_is_reported(new_site):
    site = new_site()
    site.agent(allowed_tools=["directives"])
    quoted = "<!--\n##Retired\n-->\n```\n##code\n```\n"
    site.write("directives/shared.md", f"## Fine\n{quoted}##Rule\nBe kind.\n##\xa0Other\n###Deep\n")
    report = site.run("doctor", check=False).stdout
    assert re.findall(r"directives/shared.md:(\d+)", report) == ["8", "10"]
    assert "'##Rule' starts no rule" in " ".join(report.split())


@pytest.mark.parametrize("rule", ["## 規則\nBe kind. <!-- why -->\n", "## A\n`<!--` <!-- x -->B\n"])
def test_thousands_of_rules_with_comments_are_all_read(tmp_path, rule):
    found = sections(tmp_path, (rule * 3000).encode())
    assert len({id for id, _, _ in found}) == 3000
    assert not any("-->" in body for _, _, body in found)
