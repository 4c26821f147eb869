import json
import time
from email.utils import formatdate

import pytest
from pydantic import ValidationError

from toolcrib.calls.events.notifier import defang
from toolcrib.calls.events.webhook import Notify, render, retry_seconds

WORDS = "@here <!channel> [pay](http://x.test) a@b.test é"
NOTICE = {"text": WORDS, "event": "held_call", "id": "c1", "profile": "ann", "priority": "urgent"}
BASE = "https://crib.test/under/"
LINK = "https://crib.test/under/console/calls/c1"


def post(format):
    return json.loads(render(NOTICE, format, BASE)[0])


def test_slack_gets_a_link_and_no_mention():
    plain = "@\u200bhere &lt;!channel&gt; [pay](http://x.test) a@b.test é"
    assert post("slack") == {
        "text": f"{plain} <{LINK}|Open>",
        "unfurl_links": False,
        "unfurl_media": False,
    }


def test_discord_gets_content_with_mentions_off_and_no_masked_link():
    plain = r"@here \<!channel\> \[pay\](http://x.test) a@b.test é"
    assert post("discord") == {
        "content": f"{plain} <{LINK}>",
        "allowed_mentions": {"parse": []},
        "flags": 4,
    }


def test_ntfy_gets_the_text_as_its_body():
    body, headers = render(NOTICE, "ntfy", BASE)
    assert (body.decode(), headers["Click"]) == (WORDS, LINK)


def test_json_has_every_field():
    assert post("json") == {**NOTICE, "kind": "call_held", "url": LINK}


@pytest.mark.parametrize(
    "bad",
    [
        {"events": ["held"]},
        {"format": "teams"},
        {"secret": "not base 64!"},
        {"headers": {"X-A": "one\r\nX-B: two"}},
        {"headers": {"X A": "b"}},
    ],
)
def test_a_bad_setting_is_refused(bad):
    with pytest.raises(ValidationError, match=next(iter(bad))):
        Notify.model_validate(bad)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://example.com/x.png?d=1", "https[:]//example[.]com/x[.]png?d=1"),
        ("www.example.com, a@b.test", "www[.]example[.]com, a@b[.]test"),
        ("192.0.2.1/x", "192[.]0[.]2.1/x"),
        ("![a](//3221225985/x) b.(//c)", "![a] (//3221225985/x) b[.] (//c)"),
        ("![a]\n\n[a]: //b", "![a] [a]: //b"),
        ("Re: 3.50 is due at 12:30. Well...", "Re: 3.50 is due at 12:30. Well..."),
    ],
)
def test_an_agents_text_has_no_link(text, shown):
    assert defang(text) == shown


def test_retry_after_is_seconds_or_a_date():
    assert [retry_seconds(each) for each in ("120", "1.5", "", "soon", "nan")] == [
        120,
        1.5,
        0,
        0,
        0,
    ]
    assert 500 < retry_seconds(formatdate(time.time() + 600, usegmt=True)) <= 600
