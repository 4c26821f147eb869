"""Short by default. TOOLCRIB_FAULTS=long runs many more kills and examples."""

import pytest

pytest.register_assert_rewrite("tests.faults.load")

from tests.smtp import SmtpServer  # noqa: E402


@pytest.fixture
def smtp(tmp_path):
    with SmtpServer(tmp_path) as server:
        yield server
