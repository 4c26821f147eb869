"""Scripts, each at one of its limits."""

from benchmarks.neighbours import ROOM, posting
from tests.harness import in_parallel
from toolcrib.core.jsontext import MAX_VALUES


def running(bench, code, expect='"value"', **profile):
    return posting(bench.site.agent(**profile), "run_script", {"code": code}, expect)


def case_long_code(bench):
    return running(bench, "x=[1,2]\n" * 6200)


def case_most_calls(bench):
    return running(bench, "for _ in range(1000): echo(message='x')")


def case_many_at_once(bench):
    send = running(bench, "sum(n * n for n in range(10**6))")
    return lambda _: in_parallel(send, 16)


def case_flood_of_output(bench):
    return running(bench, "while True: print('x')", "TOO_LARGE")


def case_long_argument(bench):
    return running(bench, f"write_file(path='a', content='x' * {ROOM})")


def case_most_values(bench):
    return running(bench, f"[{{'n': n}} for n in range({MAX_VALUES // 2 - 1})]")


def case_too_many_values(bench):
    return running(bench, "list(range(5 * 10**6))", "TOO_LARGE")


def case_long_result_of_a_call(bench):
    agent = bench.site.agent()
    agent.ok("write_file", path="a.json", content=str([[]] * (MAX_VALUES // 2 - 1)))
    return posting(agent, "run_script", {"code": "len(read_file(path='a.json'))"}, '"value"')


def case_pause_with_much_memory(bench):
    code = "rows = [str(n) for n in range(10**6)]\necho(message='x')"
    return running(bench, code, "pending_approval", require_approval=["echo"])
