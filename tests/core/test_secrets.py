import pytest

from toolcrib.core.secrets import redact
from toolcrib.sources.settings import ServerSettings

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
        ["private_key", "passphrase", "bot_token", "clientSecret", "Cookie"], "x"
    )
    harmless = dict.fromkeys(["key", "max_tokens", "nextPageToken", "bypass", "author"], "x")
    assert redact(secret | harmless) == dict.fromkeys(secret, "[redacted]") | harmless


def test_arguments_that_were_cut_off_put_no_secret_in_the_log(plain_site):
    body = '{"password": "hunter2", "text": "key:\\nsk-' + "a1B2" * 8 + '", "more":'
    call_id = plain_site.agent().post("echo", body).json()["call_id"]
    logged = plain_site.get(f"/operator/calls/{call_id}")["arguments"]
    assert logged == '{"password": "[redacted]", "text": "key:\\n[redacted]", "more":'


def test_a_mounted_servers_keys_are_blanked_and_its_names_are_not():
    args = [
        "postgresql://postgres:hunter2@localhost/db",
        "--api-key",
        "opensesame",
        "--token=abcde",
    ]
    server = ServerSettings(command="x", args=args, env={"PROJECT": "shop-prod-482913"})
    said = server.without_secrets("postgres shop-prod-482913 hunter2 opensesame abcde")
    assert said == "postgres shop-prod-482913" + " [redacted]" * 3


@pytest.mark.parametrize(
    "secret",
    ["sk-" + "a1" * 2000, "4242 4242 4242 4242", "\n".join([BEGIN, *BODY[:1] * 400, END])],
    ids=["key", "card", "private key"],
)
def test_a_secret_is_blanked_whole_wherever_it_lies_in_a_long_text(secret):
    for start in (*range(15_960, 16_010), *range(16_960, 17_010)):
        assert redact(f"{'.' * start} {secret} end") == f"{'.' * start} [redacted] end"


def test_no_secret_starts_inside_a_word_that_spans_two_pieces():
    for start in range(15_995, 16_005):
        text = "x" * start + "sk-" + "a1" * 20
        assert redact(text) == text
