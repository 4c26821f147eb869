"""The largest mails, to an SMTP server and from an IMAP server on loopback."""

from base64 import encodebytes

from benchmarks.neighbours import posting
from tests.imap import Dovecot
from tests.smtp import SmtpServer
from toolcrib.features.email import imap
from toolcrib.features.email.incoming import MAX_PARTS
from toolcrib.features.email.quotes import MAX_CHARS
from toolcrib.features.email.smtp import MAX_BYTES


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


def reading(bench, headers, body):
    """Read one mail, and save its attachments."""
    dovecot, agent = bench.stack.enter_context(Dovecot()), bench.site.agent()
    accounts = [dovecot.account("pat", readers=[agent.id])]
    bench.site.write_settings({"tool_config": {"email": {"accounts": accounts}}})
    dovecot.deliver("pat", f"Message-ID: <1@a>\nSubject: Re: x\n{headers}\n\n".encode() + body)
    return posting(agent, "email", {"action": "read", "message_id": "<1@a>"}, '"thread"')


def case_read_largest_attachment(bench):
    headers = "Content-Type: application/pdf\nContent-Transfer-Encoding: base64"
    return reading(bench, headers, encodebytes(bytes(imap.MAX_BYTES * 57 // 79)))


def case_read_longest_text(bench):
    headers = "Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: quoted-printable"
    return reading(bench, headers, (b"caf=C3=A9 " * 7 + b"\n") * (imap.MAX_BYTES // 73))


def case_read_most_parts(bench):
    part = b"--a\nContent-Type: image/png\n\nx\n"
    return reading(bench, "Content-Type: multipart/mixed; boundary=a", part * MAX_PARTS)


def case_read_longest_quote(bench):
    line = b"From: Ann 2027 10:30\n> Old words\n"
    return reading(bench, "In-Reply-To: <0@a>", line * (MAX_CHARS // len(line)))
