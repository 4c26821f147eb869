"""A home, its database and its backup, as a release wrote them on SQLite and on PostgreSQL.

To save those of a release: `python -m tests.promises.releases VERSION PYTHONPATH`, where the path
leads to that release's `app/`, and to any library of its that is not installed.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.harness import LEGACY_HOME, Agent, Site
from tests.postgres import Cluster
from tests.promises import stored

FOLDER = Path(__file__).with_name("released")
OWN_TOOL = '''\
from toolcrib import Args, Tool, action


class Text(Args):
    text: str


class Shout(Tool):
    """Say it louder."""

    name = "shout"

    @action("read")
    async def run(self, args: Text, ctx):
        return args.text.upper()
'''


def use(site, version):
    """Leave rows and files of each kind. Returns what a later release must find."""
    stored.use_first_features(site)
    keeper = Agent(site, "keeper")
    keeper.ok("continuation_update.append", content="The keeper's notes.")
    keeper.ok("write_file", path="plan.txt", content="The keeper's plan.")
    if version != "0.1.0":
        stored.use_users(site).ok("write_file", path="plan.txt", content="Ann's plan.")
    return {
        "key": site.run("keys", "create", "keeper").stdout.strip(),
        "keyed": keeper.call("task_inbox.add", key="once", task="Added once"),
        "seen": stored.seen(site),
        "held": keeper.call("echo", message="held")["call_id"],
    }


def write(folder, version, path, postgres):
    site = Site(folder / "home", postgres and postgres.new_database(), env={"PYTHONPATH": path})
    site.run("init")
    example = json.loads((site.home.config / "settings.example.json").read_text())
    del example["tool_config"]["web_search"]["searxng_url"]
    site.write_settings(example | stored.SETTINGS)
    site.write("tools/shout.py", OWN_TOOL)
    site.run("manifest")
    site.run("import", LEGACY_HOME / "data")
    try:
        then = use(site.start(), version)
    finally:
        site.stop()
    site.output.unlink()
    site.run("backup", folder / "backup.zip")
    (folder / "then.json").write_text(json.dumps(then))
    shutil.rmtree(site.home.tools / "__pycache__", ignore_errors=True)
    if postgres:
        command = [postgres.programs / "pg_dump", "--inserts", "--no-owner", site.database_url]
        lines = subprocess.check_output(command).splitlines(keepends=True)
        # Less psql's own commands, and a setting that older servers lack.
        sql = (line for line in lines if not line.startswith((b"\\", b"SET transaction_timeout")))
        (folder / "postgresql.sql").write_bytes(b"".join(sql))


def save(version, path, postgres=None):
    target = FOLDER / f"{version}-{'postgresql' if postgres else 'sqlite'}.tar.xz"
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), version, path, postgres)
        with tarfile.open(target, "x:xz") as archive:
            archive.add(scratch, ".")


if __name__ == "__main__":
    save(*sys.argv[1:])
    cluster = Cluster()
    try:
        save(*sys.argv[1:], cluster)
    finally:
        cluster.remove()
