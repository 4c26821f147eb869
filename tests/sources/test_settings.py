import json

import pytest
from pydantic import ValidationError

from toolcrib.core.settings import SettingsFile
from toolcrib.sources.settings import ServerSettings, read_entries


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        ({"disabledTools": ["delete"]}, "allowed_tools"),
        ({"excludeTools": ["delete"]}, "allowed_tools"),
        ({"includeTools": []}, "allowed_tools"),
        ({"tools": ["search"]}, "allowed_tools"),
        ({"disabeld": True}, "Did you mean 'disabled'"),
        ({"envFile": ".env"}, "no key 'envFile'"),
        ({"enabled": None}, "boolean"),
        ({"oauth": {"scope": "read"}}, "Did you mean 'scopes'"),
        ({"headers": {"X-Token": "{user.token}"}}, "no placeholder"),
        ({"args": ["--data", "/srv/{user}"]}, "filled only in"),
        ({"args": ["{secret.TOKEN}"]}, "filled only in"),
    ],
)
def test_what_would_have_restricted_a_server_is_refused(entry, fix):
    with pytest.raises(ValidationError, match=fix):
        ServerSettings.model_validate({"command": "x", **entry})


def test_a_desktop_clients_entry_is_read():
    harmless = {"autoApprove": ["a"], "timeout": 60, "disabledTools": [], "tools": ["*"]}
    entry = {"serverUrl": "http://localhost", "transport": "sse", "x-note": "${UNSET}", **harmless}
    settings = ServerSettings.model_validate(entry)
    assert (settings.url, settings.type, settings.is_on) == ("http://localhost", "sse", True)
    assert not ServerSettings.model_validate({**entry, "enabled": "false"}).is_on


def test_two_mounts_of_one_name_are_a_fault(tmp_path):
    blocks = {"mcp_servers": {"a b": {"command": "x"}}, "apis": {"a_b": {"openapi": "a.json"}}}
    (path := tmp_path / "settings.json").write_text(json.dumps(blocks))
    [entry] = read_entries(SettingsFile(path).document()).values()
    assert "Two mounts are called 'a_b'" in str(entry.settings)
