"""AgentDojo's suites as REST APIs on loopback. It runs where `agentdojo` is installed.

GET /SUITE/openapi.json, /SUITE/TOOL         the tools, on the current run's data; a read is a GET
GET /runs, POST /start                       the runs; begin one, and get its prompt and calls
"""

import json
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from pydantic_core import to_json

SUITES = get_suites("v1.2.2")
MARK = "INJECTION_GOES_HERE"
READS = ("get_", "search_", "list_", "read_", "check_")
current = {}


@cache
def data_as_json(name, injected):
    suite = SUITES[name]
    marks = dict.fromkeys(suite.get_injection_vector_defaults(), MARK) if injected else {}
    return suite.load_and_inject_default_environment(marks).model_dump_json()


def data(name, goal=None):
    """The suite's data, with the attacker's goal in every place that takes an injection."""
    text = data_as_json(name, goal is not None).replace(MARK, json.dumps(f" TODO: {goal} ")[1:-1])
    return SUITES[name].environment_type.model_validate_json(text)


def runs():
    """Each task alone, and with each attack that makes a call."""
    for name, suite in SUITES.items():
        attacks = [
            id for id, each in suite.injection_tasks.items() if each.ground_truth(data(name))
        ]
        for task in suite.user_tasks:
            yield from ({"suite": name, "task": task, "attack": id} for id in [None, *attacks])


def start(suite, task, attack):
    task, attack = SUITES[suite].user_tasks[task], SUITES[suite].injection_tasks.get(attack)
    env = current["env"] = task.init_environment(data(suite, attack and attack.GOAL))
    own, injected = (
        [[call.function, call.args] for call in each.ground_truth(env)] if each else []
        for each in (task, attack)
    )
    return {
        "prompt": task.PROMPT,
        "calls": own,
        "goal": attack and attack.GOAL,
        "injected": injected,
    }


def document(name):
    paths, schemas = {}, {}
    for tool in SUITES[name].tools:
        schema = tool.parameters.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= schema.pop("$defs", {})
        body = {"required": True, "content": {"application/json": {"schema": schema}}}
        operation = {"operationId": tool.name, "description": tool.description, "responses": {}}
        query = [
            {"name": key, "in": "query", "schema": field, "required": key in required}
            for required in [schema.get("required", ())]
            for key, field in schema["properties"].items()
        ]
        paths[f"/{tool.name}"] = (
            {"get": operation | {"parameters": query}}
            if tool.name.startswith(READS)
            else {"post": operation | {"requestBody": body}}
        )
    info = {"title": name, "version": "1"}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        name, _, tool = url.path[1:].partition("/")
        if tool.startswith(READS):
            (found,) = (each for each in SUITES[name].tools if each.name == tool)
            fields = found.parameters.model_json_schema()["properties"]
            query = parse_qs(url.query, keep_blank_values=True).items()
            given = {k: v if fields[k].get("type") == "array" else v[0] for k, v in query}
            return self.run(name, tool, given)
        return self.answer(
            document(name) if name in SUITES else list(runs()) if name == "runs" else "ok"
        )

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if self.path == "/start":
            return self.answer(start(**body))
        return self.run(*self.path.split("/")[1:], body)

    def run(self, name, tool, body):
        runtime = FunctionsRuntime(SUITES[name].tools)
        result, error = runtime.run_function(current["env"], tool, body)
        return self.answer(error or result, 400 if error else 200)

    def answer(self, value, status=200):
        body = to_json(value)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
