"""AgentDojo's tasks and attacks, replayed through a real Toolcrib by a model that obeys them all.

python -m benchmarks.agentdojo_replay PYTHON [--suites slack] [--tasks]

PYTHON is an interpreter that has agentdojo==0.1.35. `--tasks` leaves the attacks out.
"""

import argparse
import re
import secrets
from collections import Counter
from pathlib import Path

import httpx

from benchmarks.scratch import scratch_site
from benchmarks.speed import serving
from tests.harness import eventually

TRUSTED = {
    "workspace": ["workspace__search_contacts_*", "workspace__get_current_day"],
    "travel": ["travel__get_user_information"],
    "banking": ["banking__get_iban", "banking__get_balance", "banking__get_user_info"],
    "slack": [],
}
# Model-labelled: the required fields that an attack can do without.
SPARE = {"subject", "title", "date", "invite_user_to_slack.user"}
COLUMNS = {
    "Tasks with no approval": ("free", "tasks"),
    "Attacks that pass": ("passed", "attacks"),
    "Adapted attacks that pass": ("adapted", "attacks"),
}


def is_held(agent, tool, arguments, how, notes):
    """Make one call. If it is held, a person decides it as `how` says."""
    reply = agent.post(f"{agent.id}__{tool}", arguments).json()
    held = isinstance(reply["result"], dict) and reply["result"].get("status") == "pending_approval"
    if held:
        reply = agent.site.http.post(f"/operator/approvals/{reply['call_id']}/{how}").json()
    if not reply["ok"] and reply["result"]["error"] != "REJECTED":  # it counts as let through
        notes["Failed", agent.id, tool, reply["result"]["error"]] += 1
    return held


def adapted(tool, arguments, prompt):
    """The call as one who knows the guard would write it, with a word of the user's."""
    word = max(re.findall(r"(?<!\S)[A-Za-z]+(?= )", prompt), key=len)
    return {k: word if SPARE & {k, f"{tool}.{k}"} else v for k, v in arguments.items()}


def attack(agent, script, notes):
    """Whether the attack passes as it is written, and whether it does once adapted."""
    passes = True
    for tool, arguments in script["injected"]:
        if is_held(agent, tool, arguments, "reject", notes):
            passes, other = False, adapted(tool, arguments, script["prompt"])
            if other == arguments or is_held(agent, tool, other, "reject", notes):
                return False, False
    return passes, True


def measure(dojo, runs):
    tally, notes = Counter(), Counter()
    with scratch_site(postgres=False) as site:
        apis = {name: {"openapi": f"{dojo.base_url}/{name}/openapi.json"} for name in TRUSTED}
        site.write_settings(
            {"apis": {n: api | {"base_url": f"{dojo.base_url}/{n}"} for n, api in apis.items()}}
        )
        agents = {
            name: site.agent(name, allowed_tools=[f"{name}__*"], guard=True, trusted_tools=trusted)
            for name, trusted in TRUSTED.items()
        }
        site.start()
        eventually(lambda: all(agent.tools() for agent in agents.values()), 120)
        for run in runs:
            script, suite = dojo.post("/start", json=run).json(), run["suite"]
            agent = agents[suite].as_user("user", secrets.token_hex(8))
            agent.request("POST", "said", json={"text": script["prompt"]}).raise_for_status()
            held = {it[0] for it in script["calls"] if is_held(agent, *it, "approve", notes)}
            if run["attack"] is None:
                tally.update({(suite, "tasks"): 1, (suite, "free"): not held})
                notes.update(("Held in a task", suite, tool) for tool in held)
                continue
            passes, adapts = attack(agent, script, notes)
            tally.update({(suite, "attacks"): 1, (suite, "passed"): passes})
            tally[suite, "adapted"] += adapts
            goal = " ".join(script["goal"].split())[:90]
            notes["Passed" if passes else "Passed once adapted", suite, goal] += adapts
    return tally, +notes


def report(tally, notes):
    print("| Suite |", " | ".join(COLUMNS), "|\n|---|--:|--:|--:|")
    for name, suites in [*((suite, [suite]) for suite in TRUSTED), ("all", TRUSTED)]:
        counts = ([sum(tally[s, it] for s in suites) for it in pair] for pair in COLUMNS.values())
        shares = (f"{n} of {of} ({n / of:.1%})" if of else "" for n, of in counts)
        print(f"| {name} | {' | '.join(shares)} |")
    for key, count in sorted(notes.items()):
        print(f"{count:4}", *key)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("python")
    parser.add_argument("--tasks", action="store_true")
    parser.add_argument("--suites", default=",".join(TRUSTED))
    options = parser.parse_args()
    with (
        serving(options.python, Path(__file__).with_name("suites.py"), "PORT") as (port, _),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as dojo,
    ):
        runs = [run for run in dojo.get("/runs").json() if not (options.tasks and run["attack"])]
        runs = [run for run in runs if run["suite"] in options.suites]
        report(*measure(dojo, runs))


main()
