import json

import pytest
from pydantic import ValidationError

from toolcrib.calls.events.webhook import Notify
from toolcrib.calls.events.wording import render

WORDS = "@here <!channel> [pay](http://x.test) a@b.test é"
NOTICE = {"text": WORDS, "event": "held_call", "id": "c1", "profile": "ann"}
BASE = "https://crib.test/under/"
LINK = "https://crib.test/under/console/calls/c1"


def post(format):
    return json.loads(render(NOTICE, format, BASE)[0])


def test_slack_gets_a_link_and_no_mention():
    plain = "@\u200bhere &lt;!channel&gt; [pay](http://x.test) a@b.test é"
    assert post("slack")["text"] == f"{plain} <{LINK}|Open>"


def test_discord_gets_content_with_mentions_off_and_no_masked_link():
    plain = r"@here \<!channel\> \[pay\](http://x.test) a@b.test é"
    assert post("discord")["content"] == f"{plain} <{LINK}>"
    assert post("discord")["allowed_mentions"] == {"parse": []}


def test_ntfy_gets_the_text_as_its_body():
    body, headers = render(NOTICE, "ntfy", BASE)
    assert (body.decode(), headers["Click"]) == (WORDS, LINK)


def test_json_keeps_the_released_fields_as_they_are():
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
