"""What a user's secret costs: calls to one API, with `{secret.NAME}` and with a fixed header.

python -m benchmarks.credentials [--postgres]
"""

import argparse
import time
from statistics import mean

import psutil

from benchmarks.scratch import scratch_site
from tests.harness import in_parallel
from tests.users.upstream import Upstream

ROUNDS, CALLS, USERS = 15, 100, 20
HEADERS = {"fixed": "Bearer a-fixed-t0ken-0123456789", "own": "Bearer {secret.TOKEN}"}


def measure(site, users, mount, at_once):
    """The milliseconds of one call: the server's CPU time, and the time that passes."""

    def some(start):
        for number in range(start, CALLS, at_once):
            users[number % USERS].ok(f"{mount}__me")

    server = psutil.Process(site.process.pid)
    cpu, began = sum(server.cpu_times()[:2]), time.perf_counter()
    in_parallel(some, at_once)
    spent = sum(server.cpu_times()[:2]) - cpu, time.perf_counter() - began
    return [seconds / CALLS * 1000 for seconds in spent]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    with scratch_site(parser.parse_args().postgres) as site, Upstream(bool) as api:
        apis = {name: api.mount(headers={"Authorization": text}) for name, text in HEADERS.items()}
        site.write_settings({"apis": apis})
        agent = site.start().agent(per_user=True)
        users = [agent.as_user(f"user-{number}") for number in range(USERS)]
        for number, user in enumerate(users):
            user.request("PUT", "secrets/TOKEN", json={"value": f"t0ken-{number:020}"})
        print("| At once | Measure | Fixed, ms | Own, ms | Ratio |\n|---|---|---|---|---|")
        for at_once in (1, 10):
            rounds = [
                [measure(site, users, name, at_once) for name in HEADERS] for _ in range(ROUNDS)
            ]
            for at, what in enumerate(["CPU", "Time"]):
                fixed, own = (mean(each[side][at] for each in rounds[1:]) for side in (0, 1))
                print(f"| {at_once} | {what} | {fixed:.2f} | {own:.2f} | {own / fixed:.2f} |")


if __name__ == "__main__":
    main()
