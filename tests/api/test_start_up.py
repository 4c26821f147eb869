import subprocess
import sys

from tests.harness import in_parallel

SLOW = {
    "alembic",
    "httpx",
    "jinja2",
    "jsonschema",
    "markdown_it",
    "mcp",
    "mcp_types",
    "numpy",
    "toolcrib.console",
}


def test_what_few_calls_need_stays_out_of_start_up(tmp_path):
    code = (
        "import sys, pathlib, toolcrib.cli, toolcrib.app as main;"
        f"main.create_app(main.Home(pathlib.Path({str(tmp_path)!r})));"
        f"print({SLOW} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_operators_first_requests_may_come_together(new_site):
    site = new_site().start()
    paths = ["/operator/calls", "/console/login", "/openapi.json"] * 4
    replies = in_parallel(lambda number: site.http.get(paths[number]), len(paths))
    assert {reply.status_code for reply in replies} == {200}
    assert "/operator/calls" in replies[2].json()["paths"]
    assert "Duplicate" not in site.log()
