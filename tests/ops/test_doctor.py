import json
import shutil

from tests.cli.inline import run
from tests.harness import ROOT
from tests.smtp import SmtpServer
from tests.web import WebServer, closed_port
from tests.webhook import Webhook


def findings(site, *args):
    """`level: detail` by subject. The exit status must agree with them."""
    done = run(site, "doctor", "--json", *args, check=False)
    found = json.loads(done.stdout)
    assert done.returncode == any(each["level"] == "failure" for each in found), done.stderr
    by_subject = {}
    for each in found:
        line = f"{each['level']}: {each['detail']}\n"
        by_subject[each["subject"]] = by_subject.get(each["subject"], "") + line
    return by_subject


def test_a_sound_home_passes_while_it_serves(new_site, new_database, tmp_path):
    with SmtpServer(tmp_path) as smtp, WebServer() as searxng, Webhook() as hook:
        searxng.finds("https://example.com/")
        tools = {
            "email": {"accounts": [smtp.account()]},
            "web_search": {"searxng_url": searxng.url},
        }
        settings = {"tool_config": tools, "notify": {"webhook_url": hook.url}}
        site = new_site(new_database(), settings=settings)
        site.env.pop("SEARXNG_URL", None)
        site.home.settings.chmod(0o600)
        site.agent(allowed_tools=["email", "web_search"])
        site.start()
        said = run(site, "doctor").stdout
        assert {line.split()[0] for line in said.splitlines()} == {"ok"}
        for subject in ("profiles", "settings", "database", "SearXNG", "email main", "webhook"):
            assert f" {subject}: " in said
        assert (smtp.mails, hook.posts) == ([], [])
        assert findings(site, "--test-webhook")["webhook"].startswith("ok")
        assert [post["text"] for post in hook.posts] == ["A test from toolcrib doctor"]


def test_each_fault_is_named_with_its_fix_and_no_secret(new_site):
    with closed_port() as port:
        account = {"id": "main", "email": "a@example.com", "password": "hunter2"}
        tools = {
            "email": {"accounts": [account | {"smtp_server": "127.0.0.1", "smtp_port": port}]},
            "web_serch": {},
            "web_search": {"searxng_url": f"http://127.0.0.1:{port}"},
        }
        notify = {"webhook_url": f"http://127.0.0.1:{port}/hunter2"}
        settings = {"retention": {"calls_days": 0}, "notify": notify, "tool_config": tools}
        site = new_site(settings=settings | {"mcp_servers": {"gone": {"command": "/no/such"}}})
        site.write("tools/mine.py", "def (")
        site.env.pop("SEARXNG_URL", None)
        site.home.settings.chmod(0o644)
        site.agent("sleeper", allowed_tools=["email.send", "ecko"], policy={"stasis_mode": True})
        site.write("profiles/broken.yaml", "allowed_tools: [echo]\nrequire_aproval: [echo]")
        shutil.copytree(ROOT / "tests/samples/legacy-home/data", site.home.data)
        found = findings(site, "--test-webhook")
    for subject, *parts in [
        ("profile broken", "failure: profiles/broken.yaml:2", "Did you mean 'require_approval'?"),
        ("profile sleeper", "warning", "Did you mean 'echo'?"),
        ("settings", "failure: config/settings.json:3", "mean 'tool_config.web_search'?"),
        ("secrets", "chmod go-rwx"),
        ("older files", "data/memory/vault.jsonl", "toolcrib import"),
        ("email main", "failure"),
        ("MCP server gone", "failure"),
        ("webhook", "failure", "notify.webhook_url"),
    ]:
        assert all(part in found[subject] for part in parts), found[subject]
    assert "tools/mine.py:1" in str(found)
    assert "SearXNG" not in found  # no profile may search
    assert "hunter2" not in str(found)


def test_unreadable_settings_and_a_damaged_database_hide_no_other_check(new_site):
    site = new_site()
    site.agent("ann", allowed_tools=["email", "web_search", "read_skills"])
    site.env.pop("SEARXNG_URL", None)
    run(site, "keys", "create", "ann")
    with site.home.database.open("r+b") as file:
        file.seek(5 * 4096)
        file.write(b"\xff" * 4096)
    site.write("config/settings.json", "{\n,}")
    found = findings(site)
    assert found["settings"].count("failure: config/settings.json:2") == 1
    assert found["database"].startswith("failure")
    assert "estore a backup" in found["database"]
    assert (found["profiles"], found["skills"][:2]) == ("ok: ann\n", "ok")


def test_a_database_that_is_down_is_a_failure_without_its_password(new_site, postgres):
    with closed_port() as port:
        found = findings(new_site(f"postgresql://me:hunter2@127.0.0.1:{port}/db"))
    assert found["database"].startswith("failure")
    assert "hunter2" not in str(found)


def test_a_folder_that_is_no_home_is_left_alone(new_site):
    site = new_site()
    shutil.rmtree(site.home.root)
    assert "toolcrib init" in run(site, "doctor", check=False).stderr
    assert not site.home.root.exists()
