"""What backup, restore, doctor and a scrape cost on a full database.

python benchmarks/backup.py [ROWS]
"""

import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

SERIES, HOURS = 20, 365 * 24


def fill(home, rows):
    """`rows` logged calls, as many pending tasks, and a year of hourly counts."""
    from toolcrib.calls import store as calls
    from toolcrib.calls.record import CallRecord
    from toolcrib.cli.options import opened
    from toolcrib.core import times
    from toolcrib.db.tables import call_counts
    from toolcrib.features.tasks import store as tasks
    from toolcrib.ops.metrics import store as metrics

    with opened(f"sqlite:///{home}/data/toolcrib.db") as database:
        for _ in range(rows // 1000):
            with database.transaction() as db:
                for _ in range(1000):
                    text = os.urandom(50).hex()
                    result = {
                        "status": "added",
                        "id": tasks.add(db, tasks.Draft("ann", "ann", text)),
                    }
                    entry = CallRecord("ann", "task_inbox", {"action": "add", "task": text})
                    calls.add(db, entry.ended(True, result))
        with database.transaction() as db:
            alike = {"profile": "ann", "outcome": "ok", "calls": 9, "duration_ms": 9}
            for tool in range(SERIES):
                year = [{"hour": n * times.HOUR, "tool": f"t{tool}", **alike} for n in range(HOURS)]
                db.execute(call_counts.insert(), year)
        with database.snapshot() as db:
            start = time.process_time()
            list(metrics.read(db, ["ann"]))
            print(f"scrape   {time.process_time() - start:6.2f} s CPU")


def measure(*args):
    command = [sys.executable, "-m", "toolcrib", *map(str, args)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    print(f"{args[0]:8} {usage.ru_utime + usage.ru_stime:6.2f} s CPU, {usage.ru_maxrss >> 10} MB")


def main(rows=100_000):
    os.environ.pop("TOOLCRIB_DATABASE_URL", None)
    with TemporaryDirectory() as scratch:
        home, copy, file = (Path(scratch, name) for name in ("home", "copy", "backup.zip"))
        (home / "profiles").mkdir(parents=True)
        # Apart, since a child's peak memory starts at its parent's.
        (filler := multiprocessing.Process(target=fill, args=(home, int(rows)))).start()
        filler.join()
        assert filler.exitcode == 0
        measure("backup", file, "--home", home)
        measure("restore", file, "--home", copy)
        measure("doctor", "--home", copy)
        sizes = [path.stat().st_size / 1e6 for path in (home / "data/toolcrib.db", file)]
        print("database {:.0f} MB, backup {:.0f} MB".format(*sizes))


if __name__ == "__main__":
    main(*sys.argv[1:])
