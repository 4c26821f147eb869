"""A home and a database that last for one benchmark."""

import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness import Site
from tests.postgres import Cluster


@contextmanager
def scratch_site(postgres):
    """Not yet started, so that it can be filled first."""
    with ExitStack() as stack:
        url = None
        if postgres:
            stack.callback((cluster := Cluster()).remove)
            url = cluster.new_database()
        site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "home", url)
        stack.callback(site.stop)
        yield site
