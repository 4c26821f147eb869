"""Root ignores file modes and limits, so a run as root repeats these tests as nobody."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.features.workspace.conftest import need_sandbox
from tests.harness import ROOT

pytestmark = pytest.mark.slow

HERE = Path(__file__).resolve().parent
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]


@pytest.mark.skipif(os.geteuid() != 0, reason="This run is not as root.")
@pytest.mark.parametrize(
    "module",
    ["bash", "confinement", "file_tools", "jobs", "network", "path_policy", "terminal", "users"],
)
def test_as_another_user(module):
    need_sandbox("bubblewrap")
    tests = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "CI") if name in os.environ}
    done = subprocess.run(
        [
            *readable([sys.prefix, sys.base_prefix, ROOT]),
            *NOBODY,
            *tests,
            HERE / f"test_{module}.py",
        ],
        cwd=ROOT,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def readable(folders):
    """A private view in which only these show of a folder that others may not enter, as /root."""
    covers, binds = {}, []
    for folder in (Path(folder).resolve() for folder in folders):
        closed = [above for above in folder.parents if not above.stat().st_mode & 0o001]
        if closed:
            covers[closed[-1]] = ["--tmpfs", closed[-1]]
            binds += [option for above in folder.parents[::-1] for option in ("--dir", above)]
            binds += ["--ro-bind", folder, folder]
    options = [option for cover in covers.values() for option in cover]
    return ["bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL", *options, *binds]
