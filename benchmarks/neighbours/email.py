"""The largest mails, to an SMTP server on loopback."""

from benchmarks.neighbours import posting
from tests.smtp import SmtpServer
from toolcrib.features.email.message import MAX_BYTES


def sending(bench, agent, fields):
    """`fields(round)` gives the arguments, beyond those of a short mail."""
    server = bench.stack.enter_context(SmtpServer(bench.folder, "starttls"))
    email = {"accounts": [server.account()], "require_confirmation": False}
    bench.site.write_settings({"tool_config": {"email": email}})
    mail = {"action": "send", "subject": "Report", "body": "Hello", "recipients": ["a@example.com"]}
    return lambda number: posting(agent, "email", mail | fields(number), '"sent"')(number)


def case_largest_attachment(bench):
    agent = bench.site.agent()
    bench.site.write(f"workspaces/{agent.id}/a.txt", "é" * (MAX_BYTES // 2))
    return sending(bench, agent, lambda _: {"attachments": ["a.txt"]})


def case_longest_body(bench):
    return sending(bench, bench.site.agent(), lambda _: {"body": ".\né\n" * 250_000})


def case_most_recipients(bench):
    def addresses(number):  # New domains in each round, since parsed ones are cached.
        names = [f"{'Å' * 200} <{'a' * 60}@bücher-{number}-{n}.example>" for n in range(200)]
        return {"recipients": names[:100], "cc": names[100:]}

    agent = bench.site.agent(email={"allowed_recipients": ["user", "*@*.example"]})
    return sending(bench, agent, addresses)
