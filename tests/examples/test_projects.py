"""`toolcrib test` on each example project, as in CI: with no server, and no variable set."""

import pytest

from tests.examples.projects import Project

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["support", "assistant", "gateway"])
def test_a_projects_own_tests_pass(name, tmp_path):
    printed = Project(name, tmp_path).run("test", check=False).stdout
    assert printed.startswith("Faults: 0, tests passed: "), printed


def test_a_change_that_loosens_a_rule_fails(tmp_path):
    site, name = Project("gateway", tmp_path), "profiles/engineering.yaml"
    site.write(name, (site.home.root / name).read_text().replace(">= 5", ">= 50"))
    done = site.run("test", check=False)
    assert done.returncode == 1 and "expected deny, got allow" in done.stdout
