"""Starting a server takes seconds, so most tests share one and keep apart by their profiles."""

import socket
from contextlib import ExitStack

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.harness")

from tests.harness import Site  # noqa: E402
from tests.postgres import Cluster  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the slow tests too, as CI does.")


def pytest_collection_modifyitems(config, items):
    """Slow tests, and each test's turn on PostgreSQL, run with --slow or if their file is named."""
    if not (config.getoption("--slow") or any(".py" in arg for arg in config.args)):
        config.hook.pytest_deselected(items=[item for item in items if _is_slow(item)])
        items[:] = [item for item in items if not _is_slow(item)]


def _is_slow(item):
    return bool(item.get_closest_marker("slow")) or "postgresql" in item.name


@pytest.fixture(scope="session")
def postgres():
    cluster = Cluster()
    yield cluster
    cluster.remove()


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database(request):
    """Makes a URL for `Site`. A test that uses it runs on both databases."""
    if request.param == "sqlite":
        return lambda: None
    return request.getfixturevalue("postgres").new_database


def _shared(tmp_path_factory, url, *args):
    site = Site(tmp_path_factory.mktemp("home"), url).start(*args)
    yield site
    site.stop()


@pytest.fixture(scope="session")
def site(tmp_path_factory, new_database):
    """The shared server with two workers, on each database. Leave its settings alone."""
    yield from _shared(tmp_path_factory, new_database(), "--workers", 2)


@pytest.fixture(scope="session")
def plain_site(tmp_path_factory):
    """The shared server with one worker on SQLite, for what does not touch the stores."""
    yield from _shared(tmp_path_factory, None)


@pytest.fixture(scope="module")
def starter_site(tmp_path_factory):
    """A server on the starter files, as a new user has it, for one module."""
    site = Site(tmp_path_factory.mktemp("home"))
    site.run("init")
    yield site.start()
    site.stop()


@pytest.fixture
def new_site(tmp_path):
    """Makes a `Site` of this test's own, not yet started, and stops it afterwards."""
    made = []

    def make(database_url=None, root=None, **options):
        made.append(Site(root or tmp_path / f"home{len(made)}", database_url, **options))
        return made[-1]

    yield make
    for site in made:
        site.stop()


@pytest.fixture
def connect():
    """Opens a connection, sends these bytes, and leaves it open."""
    with ExitStack() as stack:

        def connect(site, data):
            address = ("127.0.0.1", site.http.base_url.port)
            client = stack.enter_context(socket.create_connection(address, timeout=60))
            client.sendall(data)
            return client

        yield connect
