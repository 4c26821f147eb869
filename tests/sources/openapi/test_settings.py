import pytest
from pydantic import ValidationError

from toolcrib.sources.settings import ApiSettings


def api(**entry):
    return ApiSettings.model_validate({"openapi": "apis/shop.json", **entry})


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        ({"header": {"X-User": "{user}"}}, "Did you mean 'headers'"),
        ({"disable": True}, "Did you mean 'disabled'"),
        ({"headers": {"X-User": "{user_id}"}}, "Write {user}"),
        ({"headers": {"X-User": "{User}"}}, "Write {user}"),
    ],
)
def test_a_slip_that_would_widen_rights_is_refused(entry, fix):
    with pytest.raises(ValidationError, match=fix):
        api(**entry)


def test_enabled_false_turns_an_api_off():
    assert api(enabled=True).is_on and not api(enabled=False).is_on


def test_a_headers_variable_is_a_secret_under_any_name(monkeypatch):
    monkeypatch.setenv("TOK", "open-sesame")
    assert api(headers={"X-D": "${TOK}"}).without_secrets("Got open-sesame") == "Got [redacted]"
