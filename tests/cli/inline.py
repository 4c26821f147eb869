"""Commands run in the test's own process, which spares the seconds that imports take."""

import logging
import os
from subprocess import CompletedProcess
from unittest.mock import patch

from typer.testing import CliRunner

from toolcrib import cli
from toolcrib.core.errors import ToolcribError


def run(site, *args, check=True):
    """As `site.run`, for a command that does not serve."""
    with patch.dict(os.environ, site.env, clear=True), patch("signal.signal"):
        done = CliRunner().invoke(cli.app, [*map(str, args), "--home", str(site.home.root)])
    logging.disable(logging.NOTSET)
    if not isinstance(done.exception, ToolcribError | SystemExit | None):
        raise done.exception
    assert not check or done.exit_code == 0, done.exception
    return CompletedProcess(
        args, done.exit_code, done.stdout, f"{done.stderr}{done.exception or ''}"
    )
