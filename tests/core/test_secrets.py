import sqlite3
from contextlib import closing

import pytest

from tests.calls.steps import decide
from toolcrib.core.secrets import Secrets, redact
from toolcrib.core.settings_editor import mask, unmask

BEGIN, END = "-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----"
BODY = ["MIIEowIBAAKCAQEA" * 4] * 3 + ["dGFpbA=="]


@pytest.mark.parametrize("gap", ["\n", "\r\n", "\\n", " "])
def test_a_private_key_is_blanked_whole(gap):
    assert redact(f"echo '{gap.join([BEGIN, *BODY, END])}' > key") == "echo '[redacted]' > key"


@pytest.mark.parametrize("between", ["'; touch x; echo '", "\nrm x y\n"])
def test_no_command_hides_behind_a_keys_first_line(between):
    assert between in redact(f"echo '{BEGIN}{between}{END}'")


def test_a_field_is_blanked_by_its_name():
    secret = dict.fromkeys(
        ["private_key", "passphrase", "bot_token", "clientSecret", "Cookie"], "x-1"
    )
    harmless = dict.fromkeys(["key", "max_tokens", "nextPageToken", "bypass", "author"], "x-1")
    harmless |= {"token": "ETH", "auth": True, "pass": 2}
    assert redact(secret | harmless) == dict.fromkeys(secret, "[redacted]") | harmless


def test_arguments_that_were_cut_off_put_no_secret_in_the_log(plain_site):
    body = '{"password": "hunter2", "text": "key:\\nsk-' + "a1B2" * 8 + '", "more":'
    call_id = plain_site.agent().post("echo", body).json()["call_id"]
    logged = plain_site.get(f"/operator/calls/{call_id}")["arguments"]
    assert logged == '{"password": "[redacted]", "text": "key:\\n[redacted]", "more":'


JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.c2lnbmF0dXJl"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("A=1\r\nDB_PASSWORD={}\r\nB=2", "a&b;c,d"),
        ("DB_PASSWORD={}; rm x", "swordfish"),
        ("export SMTP_PASS='{}' # mail", "two words"),
        ("STRIPE_KEY={} make", "abc123"),
        ("SECRET_KEY_BASE={}\nB=2", "9f86d081884c"),
        ("DB_PASSWORD_PROD={} make", "hunter2"),
        ("OPENAI_API_KEY_2={}", "abc123"),
        ("curl https://hooks.slack.com/services/{} -d x", "T01/B02/abc"),
        ("db:\n  password: {}\n", "hunter2"),
        ('{{"a": 1, "apiKey": "{}", "b": 2}}', 'a\\"b'),
        ('-d "{{\\"password\\": \\"{}\\"}}"', "hunter2"),
        ("curl -H 'Authorization: Bearer {}' x", "abcdef"),
        ("curl -H 'authorization: Basic {}' x", "YTpi=="),
        ("curl -H 'X-Api-Key: {}' x", "k-123"),
        ("curl -u ann:{} x", "hunter2"),
        ("curl 'https://x.example/?a=1&access_token={}&b=2' -v", "t0k3n"),
        ("psql postgresql://ann:{}@db:5432/shop", "p@ss"),
        ("REDIS_URL=redis://:{}@cache", "hunter2"),
        ("login --password {} --quiet", "hunter2"),
        ("got {} back", JWT),
        ("." * 200_000 + " {} end", "4242 4242 4242 4242"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_secret_in_a_text_is_blanked_and_nothing_else_is(text, secret):
    blanked = text.format("[redacted]")
    assert redact(text.format(secret)) == redact(blanked) == blanked


@pytest.mark.parametrize(
    "text",
    [
        "SORT_KEY=created_at PWD=/srv USE_AUTH=true max_tokens=4096",
        "TOKEN_URL=https://x.example/v2 DB_PASSWORD_FILE=/run/db1 TOKEN_LIMIT=4096",
        "Swap the token: ETH. The password is in the safe.",
        "PASSWORD=$DB_PASSWORD TOKEN=${TOKEN} run --password-stdin",
        "http://example.com:8080/@ann and git@example.com:a/b",
        "if password == other: pass",
        "xsk-" + "a1" * 20,
    ],
)
def test_plain_text_is_no_secret(text):
    assert redact(text) == text


def test_known_values_are_blanked_and_plain_words_are_not():
    named = {
        "": "postgresql://postgres:hunter2@localhost/db?api_key=k-12",
        "Authorization": "Bearer opensesame",
        "PASSWORD": "admin",
        "SORT_KEY": "name",
        "PROJECT": "shop-prod-482913",
    }
    secrets, plain = Secrets.among(named.items()), "postgres shop-prod-482913 name administrator"
    assert secrets.blank([f"{plain} hunter2 k-12 opensesame admin"]) == [plain + " [redacted]" * 4]


@pytest.mark.parametrize("key", ["base_url", "openapi", "searxng_url", "description"])
@pytest.mark.parametrize(
    "url", ["h/botHIDE/v1", "h?HIDE", "h#HIDE", "HIDE@h", "a:HIDE/HIDE@h", "h/a@HIDE"]
)
def test_the_settings_show_no_secret_in_any_url(key, url):
    settings = {"apis": {"shop": {key: f"https://{url}"}}}
    assert "HIDE" not in str(mask(settings))
    assert unmask(mask(settings), settings) == settings


def test_a_kept_result_is_stored_without_its_secrets_and_says_so(plain_site):
    text, key = "DB_PASSWORD=hunter2-kept", {"Idempotency-Key": "secrets"}
    agent = plain_site.agent()
    for _ in range(2):  # a read runs again
        assert agent.post("echo", {"message": text}, key).json()["result"] == text

    agent = plain_site.agent(require_approval=["echo"])
    call_id = agent.call("echo", message=text)["call_id"]
    assert plain_site.get(f"/operator/approvals/{call_id}")["arguments"] == {"message": text}
    decide(plain_site, call_id)
    stored = agent.request("GET", f"calls/{call_id}").json()["result"]
    assert stored["result"] == "DB_PASSWORD=[redacted]"
    assert "was not stored" in stored["redacted"]
    with closing(sqlite3.connect(plain_site.home.database)) as db:
        assert "hunter2-kept" not in "".join(db.iterdump())
