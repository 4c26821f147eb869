import pytest

from toolcrib.core.variables import UnsetVariable, expand, variables_in


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "north")
    monkeypatch.setenv("SHOP_EMPTY", "")
    monkeypatch.setenv("SHOP_ODD", r"${SHOP_REGION}\1")
    monkeypatch.delenv("SHOP_UNSET", raising=False)


@pytest.mark.parametrize(
    ("given", "expanded"),
    [
        ("${SHOP_REGION}", "north"),
        ("a-${env:SHOP_REGION}-${SHOP_REGION}", "a-north-north"),
        ("${SHOP_EMPTY}", ""),
        ("${SHOP_ODD}", r"${SHOP_REGION}\1"),
        ("${SHOP_UNSET:-south} ${SHOP_EMPTY:-south} ${SHOP_REGION:-south}", "south south north"),
        ("$SHOP_REGION ${1} ${name%.txt} {user}", "$SHOP_REGION ${1} ${name%.txt} {user}"),
        ({"${SHOP_REGION}": ["${SHOP_REGION}", 3, None]}, {"${SHOP_REGION}": ["north", 3, None]}),
    ],
)
def test_variables_are_filled_in_once(given, expanded):
    assert expand(given) == expanded


@pytest.mark.parametrize("name", ["SHOP_UNSET", "env:SHOP_UNSET", "input:api-key"])
def test_a_variable_with_no_value_is_named(name):
    with pytest.raises(UnsetVariable, match=name.removeprefix("env:")):
        expand({"headers": {"X-Key": f"${{{name}}}"}})


def test_a_kept_name_is_left_for_the_servers_own_shell():
    kept = ["SHOP_UNSET", "SHOP_REGION"]
    assert expand("${SHOP_UNSET} ${SHOP_REGION}", kept) == "${SHOP_UNSET} ${SHOP_REGION}"
    assert expand("${env:SHOP_REGION}", kept) == "north"


def test_the_variables_in_use_are_listed():
    entry = {"args": ["${env:SHOP_REGION}", "${SHOP_UNSET:-x}"], "timeout_seconds": 3}
    assert variables_in(entry) == {"SHOP_REGION": "north"}
