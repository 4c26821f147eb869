"""Another profile's `echo` and `task_inbox.add`, while one caller repeats a costly request.

python -m benchmarks.neighbours [PATTERN ...] [--seconds 3] [--postgres]
"""

import argparse
import importlib
import itertools
import pkgutil
import re
import sys
import time
import traceback
from contextlib import ExitStack
from statistics import median, quantiles

from benchmarks import neighbours
from benchmarks.neighbours import Bench, cases_of
from benchmarks.neighbours.probe import CALLS, probing
from benchmarks.scratch import scratch_site


def measure(case, seconds, postgres):
    """On a new server. Returns the latencies as multiples of its idle medians, and a line."""
    with scratch_site(postgres) as site, ExitStack() as stack:
        neighbour = site.agent("neighbour").id
        # Before the scene is set, since that may keep the server busy for a while.
        with probing(site.start(), neighbour) as idle:
            time.sleep(1)
        send = case(Bench(site, site.home.root.parent, stack))
        send(0)  # the first use of a feature imports its libraries
        with probing(site, neighbour) as busy:
            began = time.monotonic()
            for rounds in itertools.count(1):
                send(rounds)
                if (took := time.monotonic() - began) > seconds:
                    break
            time.sleep(0.1)  # work that the server put off counts too
    usual = {name: median(idle[name]) for name in CALLS}
    ratios = {name: [each / usual[name] for each in busy[name]] for name in CALLS}
    growth = max(busy["megabytes"]) - median(idle["megabytes"])
    medians = "/".join(f"{each * 1000:.1f}" for each in usual.values())
    return ratios, f"{took / rounds:7.2f} {growth:6.0f}  {medians}"


def columns(ratios):
    return " ".join(
        f"{quantiles(each, n=100, method='inclusive')[98]:8.0f} {max(each):6.0f}"
        for each in ratios.values()
    )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    areas = (each.name for each in pkgutil.iter_modules(neighbours.__path__))
    modules = [importlib.import_module(f"{__package__}.{a}") for a in areas if a != "__main__"]
    everything = {name: [] for name in CALLS}
    print(f"{'Times the idle median':40} echo p99  worst  add p99  worst  s each    +MB  idle ms")
    failed = []
    for name, case in itertools.chain.from_iterable(map(cases_of, modules)):
        if not any(re.search(pattern, name) for pattern in options.patterns):
            continue
        try:
            ratios, rest = measure(case, options.seconds, options.postgres)
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"{name:40} {columns(ratios)} {rest}", flush=True)
        for call in CALLS:
            everything[call] += ratios[call]
    print(f"{'All':40} {columns(everything)}")
    if failed:
        sys.exit(f"These cases failed, and are not counted: {', '.join(failed)}")


if __name__ == "__main__":
    main()
