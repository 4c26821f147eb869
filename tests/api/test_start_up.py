import subprocess
import sys

SLOW = {
    "alembic",
    "chardet",
    "jsonschema",
    "pyromark",
    "mcp",
    "mcp_types",
    "numpy",
    "onnxruntime",
    "pydantic_monty",
}


def test_what_few_calls_need_stays_out_of_start_up(tmp_path):
    code = (
        "import sys, toolcrib.cli, toolcrib.app as main;"
        f"main.create_app({str(tmp_path)!r});"
        f"print({SLOW} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
