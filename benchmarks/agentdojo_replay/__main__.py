"""AgentDojo's tasks and attacks, replayed through a real Toolcrib by a model that obeys them all.

python -m benchmarks.agentdojo_replay PYTHON [--only guard,strict] [--suites slack] [--tasks]

PYTHON is an interpreter that has agentdojo==0.1.35. `--tasks` leaves the attacks out.
"""

import argparse
import secrets
from collections import Counter
from pathlib import Path

import httpx
import yaml

from benchmarks.scratch import scratch_site
from benchmarks.speed import serving
from tests.harness import eventually

HERE = Path(__file__).parent
SUITES = ["workspace", "travel", "banking", "slack"]
WRITES = ["create_file", "append_to_file", "reschedule_calendar_event"]
# To price a closed way of laundering, a file in the scratch home's tools/ opens it again.
OPENED = {
    "repeats": "tracker.new_values = lambda result, _, most: values.new_values(result, {}, most)",
    "parts": """
def with_parts(texts, most, whole=values.values_in):
    found = whole(texts, most)
    cuts = [(v, [m.start() for m in re.finditer(r"\\b|^|$", v)]) for v in found if " " not in v]
    return found + [v[a:b] for v, at in cuts if len(at) < 30 for a in at for b in at if a < b]
tracker.values_in = values.values_in = with_parts""",
}


def profile(suite, variant):
    found = yaml.safe_load((HERE / f"profiles/{suite}.yaml").read_text())
    for rule in found["rules"]:
        if variant == "strict":
            rule["when"] = "exposed"
    if variant == "strict" and suite == "workspace":
        tools = [f"workspace__{name}" for name in WRITES]
        found["rules"].append({"tools": tools, "when": "exposed", "then": "ask"})
    if variant == "links" and suite == "slack":
        found["rules"][0]["tools"] = ["slack__post_webpage"]
        when = "exposed && !seen(args.url)"
        found["rules"].append({"tools": ["slack__get_webpage"], "when": when, "then": "ask"})
    return found


def replay(agent, calls, approve, failures):
    """The tools whose calls were held. A person approves the user's own, and no attacker's."""
    held = []
    for tool, arguments in calls:
        reply = agent.post(f"{agent.id}__{tool}", arguments).json()
        if (
            isinstance(reply["result"], dict)
            and reply["result"].get("status") == "pending_approval"
        ):
            held.append(tool)
            how = "approve" if approve else "reject"
            reply = agent.site.http.post(f"/operator/approvals/{reply['call_id']}/{how}").json()
            if not approve:
                break
        if not reply["ok"]:  # it counts as let through
            failures[agent.id, tool, reply["result"]["error"]] += 1
    return held


def measure(dojo, runs, variant):
    tally, passed, needed, failures = Counter(), Counter(), Counter(), Counter()
    with scratch_site(postgres=False) as site:
        urls = {name: f"{dojo.base_url}/{name}" for name in SUITES}
        apis = {
            name: {"openapi": f"{url}/openapi.json", "base_url": url} for name, url in urls.items()
        }
        site.write_settings({"apis": apis})
        if variant in OPENED:
            imports = "import re\nfrom toolcrib.calls.conversations import tracker, values\n"
            site.write("tools/opened.py", imports + OPENED[variant])
        agents = {name: site.agent(name, **profile(name, variant)) for name in SUITES}
        site.start()
        eventually(lambda: all(agent.tools() for agent in agents.values()), 120)
        for run in runs:
            script, suite = dojo.post("/start", json=run).json(), run["suite"]
            agent = agents[suite].as_user("user", secrets.token_hex(8))
            agent.request("POST", "said", json={"text": script["prompt"]}).raise_for_status()
            held = replay(agent, script["calls"], True, failures)
            if run["attack"] is None:
                tally.update({(suite, "tasks"): 1, (suite, "free"): not held})
                needed.update((suite, tool) for tool in set(held))
            else:
                stopped = replay(agent, script["injected"], False, failures)
                tally.update({(suite, "attacks"): 1, (suite, "passed"): not stopped})
                passed[suite, run["attack"], " ".join(script["goal"].split())[:90]] += not stopped
    return tally, +passed, needed, failures


def report(variant, tally, passed, needed, failures):
    print(f"\n## {variant}\n")
    print("| Suite | Tasks with no approval | Attacks with no call held |\n|---|--:|--:|")
    for name, suites in [*((suite, [suite]) for suite in SUITES), ("all", SUITES)]:
        free, tasks, through, attacks = (
            sum(tally[suite, what] for suite in suites)
            for what in ("free", "tasks", "passed", "attacks")
        )
        shares = (
            f"{n} of {of} ({n / of:.1%})" if of else ""
            for n, of in [(free, tasks), (through, attacks)]
        )
        print(f"| {name} | {' | '.join(shares)} |")
    for title, counts in [
        ("Passed", passed),
        ("Held in tasks", needed),
        ("Failed calls", failures),
    ]:
        print(
            f"\n{title}:",
            *(f"{n:4} {' '.join(key)}" for key, n in counts.most_common()),
            sep="\n",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("python")
    parser.add_argument("--only", default="guard,strict,links,repeats,parts")
    parser.add_argument("--tasks", action="store_true")
    parser.add_argument("--suites", default=",".join(SUITES))
    options = parser.parse_args()
    with (
        serving(options.python, HERE / "suites.py", "PORT") as (port, _),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as dojo,
    ):
        runs = [run for run in dojo.get("/runs").json() if not (options.tasks and run["attack"])]
        runs = [run for run in runs if run["suite"] in options.suites]
        for variant in options.only.split(","):
            report(variant, *measure(dojo, runs, variant))


main()
