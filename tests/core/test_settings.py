import json

import pytest

from toolcrib.core.errors import ConfigError
from toolcrib.core.settings import Cors, Retention, SettingsFile

PARTS = {
    ("retention",): Retention,
    ("cors",): Cors,
    ("tool_config",): dict,
    ("tool_config", "shop"): dict,
}


def settings_file(tmp_path, data):
    path = tmp_path / "config/settings.json"
    path.parent.mkdir()
    path.write_bytes(data)
    return SettingsFile(path, lambda: PARTS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saving_keeps_unknown_keys_however_the_file_was_saved(tmp_path, encoding):
    text = '{\r\n\t"theme": "café",\r\n\t"retention": {"calls_days": 7}\r\n}'
    file = settings_file(tmp_path, text.encode(encoding))
    assert file.section(Retention, "retention").calls_days == 7
    file.update(lambda document: document.data.update(retention=None))
    assert json.loads(file.path.read_bytes()) == {"theme": "café", "retention": None}
    assert file.section(Retention, "retention").calls_days is None


def test_a_fault_stops_only_its_part_and_never_shows_the_value(tmp_path):
    file = settings_file(tmp_path, b'{\n\t"retention": {\n\t\t"calls_days": "hunter2"}}')
    assert file.section(Cors, "cors").origins == []
    with pytest.raises(
        ConfigError, match=r"^config/settings.json:3: retention.calls_days"
    ) as error:
        file.section(Retention, "retention")
    assert "hunter2" not in str(error.value)


def test_an_unreadable_file_is_never_overwritten(tmp_path):
    file = settings_file(tmp_path, b'{"a": 1,\n}')
    with pytest.raises(ConfigError, match="trailing commas"):
        file.update(lambda document: document.data.clear())
    assert file.path.read_bytes() == b'{"a": 1,\n}'


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"tool_confg": {}}', "1: There is no key 'tool_confg'. Did you mean 'tool_config'?"),
        ('{"tool_config": {\n"shopp": {}}}', "2: There is no key 'shopp'."),
        ('{"shop": {}}', "Did you mean 'tool_config.shop'?"),
    ],
)
def test_an_unknown_key_stops_the_part_that_it_seems_meant_for(tmp_path, text, fault):
    file = settings_file(tmp_path, text.encode())
    assert file.section(Cors, "cors").origins == []
    with pytest.raises(ConfigError) as error:
        file.section(dict, "tool_config", "shop")
    assert fault in str(error.value)


def test_only_a_plain_value_at_the_top_is_a_mere_warning(tmp_path):
    file = settings_file(tmp_path, b'{"theme": "dark", "x-mine": [], "blocked": ["a"]}')
    found = {each.where: each.only_warns for each in file.document().unknown_keys()}
    assert found == {("theme",): True, ("blocked",): False}


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b'{"cors": {},\n"cors": {}}', "2: 'cors' is given twice"),
        (b'{\n"theme": "caf\xe9"}', "2: .*save it as UTF-8"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, data, fault):
    with pytest.raises(ConfigError, match=fault):
        settings_file(tmp_path, data).document()


def test_any_part_takes_variables_and_the_file_keeps_their_names(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret")
    monkeypatch.delenv("SHOP_UNSET", raising=False)
    written = {
        "tool_config": {"shop": {"token": "${SHOP_TOKEN}"}},
        "retention": {"calls_days": "${SHOP_UNSET:-7}"},
        "cors": {"origins": ["${SHOP_UNSET}"]},
    }
    file = settings_file(tmp_path, json.dumps(written).encode())
    assert file.section(dict, "tool_config", "shop") == {"token": "s3cret"}
    assert file.section(Retention, "retention").calls_days == 7
    with pytest.raises(ConfigError, match="cors: The variable SHOP_UNSET is not set"):
        file.section(Cors, "cors")
    file.update(lambda document: None)
    assert json.loads(file.path.read_bytes()) == written
