import pytest

from toolcrib.core.caller import Caller
from toolcrib.core.placeholders import fill_for_mount
from toolcrib.sources.settings import ServerSettings


@pytest.mark.parametrize(
    ("entry", "secret"),
    [
        ({"command": "x", "env": {"GITHUB_PERSONAL_ACCESS_TOKEN": "sw0rdfish"}}, "sw0rdfish"),
        ({"url": "http://me:pw@localhost"}, "bWU6cHc="),
        ({"command": "x", "env": {"ANY": "a1b2c3d4e5f6g7h8"}}, "a1b2c3d4e5f6g7h8"),
        ({"command": "x", "env": {"DB": "postgres://me:p%40ss-word@db/shop"}}, "p@ss-word"),
        ({"command": "x", "args": ["postgres://me:sw0rdfish@db/shop"]}, "sw0rdfish"),
        ({"url": "http://localhost", "headers": {"Authorization": "Bearer a/b+c"}}, "a%2Fb%2Bc"),
        ({"url": "http://localhost", "headers": {"X-Api-Key": "sw0rdfish"}}, "sw0rdfish"),
        ({"url": "http://localhost/mcp?apiKey=sw0rdfish"}, "sw0rdfish"),
        ({"url": "http://localhost/s/a1b2c3d4e5f6g7h8/mcp"}, "a1b2c3d4e5f6g7h8"),
    ],
)
def test_a_secret_is_blanked_in_results_schemas_and_the_log(entry, secret):
    settings = ServerSettings(**entry)
    assert settings.without_secrets({"enum": [f"<{secret}>", 1]}) == {"enum": ["<[redacted]>", 1]}
    assert settings.without_values(f"<{secret}>") == "<[redacted]>"


def test_harmless_values_stay_in_results():
    env = {"USE_AUTH": True, "MAX_TOKENS": 4096, "KEY_FILE": "/srv/notes2026/id_ed25519"}
    env |= {"SORT_KEY": "name", "PARTITION_KEY": "user_id", "AUTH": "basic"}
    text = '{"name":"basic","user_id":1,"ok":true,"size":4096,"path":"/srv/notes2026/id_ed25519"}'
    assert ServerSettings(command="x", env=env).without_secrets(text) == text


@pytest.mark.parametrize(
    ("env", "text", "shown"),
    [
        (
            {"DB": "postgres://postgres:postgres@db/shop"},
            "postgres owns postgresql.conf, at postgres://postgres:postgres@db",
            "postgres owns postgresql.conf, at postgres://postgres[redacted]db",
        ),
        ({"PASSWORD": "admin"}, "administrator:\\nadmin", "administrator:\\n[redacted]"),
        ({"PIN_SECRET": 2024}, "order 120245, pin%3D2024", "order 120245, pin%3D[redacted]"),
        ({"TOKEN": "s3cr3t-x"}, "xs3cr3t-xx", "x[redacted]x"),
    ],
)
def test_a_secret_that_is_a_word_spoils_no_other_word(env, text, shown):
    assert ServerSettings(command="x", env=env).without_secrets(text) == shown


def test_variables_are_filled_in_and_known_as_secrets_by_their_names(monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "north")
    monkeypatch.setenv("SHOP_TOKEN", "sw0rdfish")
    env = {"REGION": "${SHOP_REGION}", "OWN": "x"}
    settings = ServerSettings(command="x", env=env, args=["${env:SHOP_TOKEN}", "${OWN}"])
    assert (settings.env["REGION"], settings.args) == ("north", ["sw0rdfish", "${OWN}"])
    assert settings.without_secrets("north sw0rdfish") == "north [redacted]"
    with pytest.raises(ValueError, match="SHOP_UNSET is not set"):
        ServerSettings(url="http://localhost", headers={"X": "${SHOP_UNSET}"})


def test_braces_that_come_from_a_variable_are_text(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "x9{Qz7w}k2")
    settings = ServerSettings(command="x", env={"A": "${SHOP_PASSWORD}"})
    assert not settings.is_personal
    for caller in (None, Caller("shop", "ann")):
        assert fill_for_mount(settings.env, caller, {}) == {"A": "x9{Qz7w}k2"}
