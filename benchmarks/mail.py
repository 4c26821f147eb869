"""The first page of `email.search` beside a bare IMAP search, and the service's memory, on Dovecot.

    python -m benchmarks.mail [--mails 50000]

The bare client logs in and searches the same Maildir. It is also timed with 20 mails fetched,
since a page needs their text. Each time is a median of three.
"""

import argparse
import os
import re
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.scratch import scratch_site
from tests.imap import Dovecot

SEARCHES = {
    "a word in 5 mails": ({"query": "zebra"}, ["TEXT", "zebra"]),
    "a word in every mail": ({"query": "order"}, ["TEXT", "order"]),
    "one sender in 100": ({"from": "c7@example.org"}, ["FROM", "c7@example.org"]),
    "unread, which is all": ({"unread": True}, ["UNSEEN"]),
}
MAIL = """From: Customer <c{sender}@example.org>
To: shop@example.com
Subject: Order {n}
Date: Fri, 1 Jan 2021 10:00:00 +0000
Message-ID: <{n}@example.org>

{word} {text}
"""


def fill(dovecot, name, count):
    with dovecot.client(name) as client:
        client.select_folder("INBOX")
    for n in range(count):
        path = dovecot.folder / "mail" / name / "cur" / f"{1_600_000_000 + n}.M{n}.bench:2,"
        word = "" if n % (count // 5) else "zebra"
        path.write_text(MAIL.format(n=n, sender=n % 100, word=word, text="Where is it? " * 60))
        os.utime(path, (1_600_000_000 + n,) * 2)
        os.chown(path, dovecot.user.pw_uid, dovecot.user.pw_gid)


def bare(dovecot, name, criteria):
    """The seconds to log in, open the inbox and search, and those with 20 mails fetched too."""
    began = time.perf_counter()
    with dovecot.client(name) as client:
        client.select_folder("INBOX", readonly=True)
        uids, searched = client.search(criteria), time.perf_counter()
        client.fetch(uids[-20:], ["BODY.PEEK[]"])
        return searched - began, time.perf_counter() - began


def seconds(work, *args, **kwargs):
    began = time.perf_counter()
    assert work(*args, **kwargs)
    return time.perf_counter() - began


def event_seconds(dovecot, name, agent):
    """From a delivery to its event."""
    cursor = agent.request("GET", "events").json()["next"]
    dovecot.deliver(name, b"Subject: New\r\n\r\n")
    wait = partial(agent.request, "GET", "events", params={"cursor": cursor, "wait": 30})
    return seconds(lambda: wait().json()["items"])


def peak_megabytes(site):
    status = Path(f"/proc/{site.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mails", type=int, default=50_000)
    sizes = {"small": 500, "large": parser.parse_args().mails}
    with Dovecot() as dovecot, scratch_site(postgres=False) as site:
        agent = site.start().agent()
        for name, count in sizes.items():
            fill(dovecot, name, count)
            bare(dovecot, name, ["FROM", "x"])  # Dovecot builds its index
            accounts = [dovecot.account(name, readers=[agent.id])]
            site.write_settings({"tool_config": {"email": {"accounts": accounts}}})
            for label, (filters, criteria) in SEARCHES.items():
                search = partial(seconds, agent.ok, "email.search", **filters)
                runs = [(search(), *bare(dovecot, name, criteria)) for _ in range(3)]
                ours, alone, fetched = (median(each) for each in zip(*runs, strict=True))
                ratios = f"{ours / alone:.2f} of the search, {ours / fetched:.2f} with its fetch"
                print(f"{count:,} mails, {label}: {ours:.3f} s, {ratios}")
            print(f"{count:,} mails: an event takes {event_seconds(dovecot, name, agent):.1f} s")
            print(f"{count:,} mails: the service's peak is {peak_megabytes(site):.0f} MB")


if __name__ == "__main__":
    main()
