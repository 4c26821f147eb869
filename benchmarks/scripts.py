"""A job of 50 calls over 5,000 rows: as a script, and as 50 requests."""

import json
import time
from statistics import median

from benchmarks.scratch import scratch_site

ROUNDS = 15
ORDERS = """
from toolcrib import Args, Tool, action


class Page(Args):
    page: int


class Orders(Tool):
    name = "orders"

    @action("read")
    async def orders(self, args: Page):
        ids = range(args.page * 100, args.page * 100 + 100)
        return [{"id": n, "customer": f"customer-{n % 97}", "amount": n % 50} for n in ids]
"""
JOB = 'sum(row["amount"] for page in range(50) for row in orders(page=page))'


def milliseconds(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def main():
    with scratch_site(postgres=False) as site:
        site.write("tools/orders.py", ORDERS)
        agent = site.start().agent()
        ways = {
            "50 requests": lambda: [agent.ok("orders", page=page) for page in range(50)],
            "50 calls in a script": lambda: agent.ok("run_script", code=JOB),
            "one request": lambda: agent.ok("echo", message="x"),
            "one call in a script": lambda: agent.ok("run_script", code="echo(message='x')"),
        }
        results = {name: work() for name, work in ways.items()}
        total = sum(row["amount"] for page in results["50 requests"] for row in page)
        assert results["50 calls in a script"]["value"] == total
        rounds = [[milliseconds(work) for work in ways.values()] for _ in range(ROUNDS)]
        for name, times in zip(ways, zip(*rounds, strict=True), strict=True):
            read = len(json.dumps(results[name], separators=(",", ":")))
            print(f"{name}: {median(times):.1f} ms; the model reads {read:,} characters")


if __name__ == "__main__":
    main()
