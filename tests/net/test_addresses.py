"""The rules as pure functions: nothing here opens a socket."""

import pytest

from toolcrib.net.addresses import AddressGuard, is_public

PRIVATE = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.9.9.9 168.63.129.16
    169.254.169.254 172.16.0.1 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255
    :: ::1 ::7f00:1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1 64:ff9b:1::1
    2001::1 2002:a00:1:: fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff02::1
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_private_addresses_are_refused_in_every_wrapping(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_public_addresses_pass(address):
    assert is_public(address)


def test_of_mixed_addresses_only_the_public_ones_are_used():
    assert AddressGuard().usable("a.example", 80, ["10.0.0.1", "8.8.8.8"]) == ["8.8.8.8"]


@pytest.mark.parametrize(
    ("entry", "host", "port", "allowed"),
    [
        ("wiki.lan", "wiki.lan", 81, True),
        ("Wiki.LAN:81", "wiki.lan.", 81, True),
        ("wiki.lan:81", "wiki.lan", 82, False),
        ("wiki.lan", "sub.wiki.lan", 80, False),
        ("fd00::5", "wiki.lan", 80, True),
        ("[fd00:0::5]:80", "fd00::5", 80, True),
        ("fd00::6", "wiki.lan", 80, False),
    ],
)
def test_an_exception_covers_one_host_and_maybe_one_port(entry, host, port, allowed):
    assert (
        bool(AddressGuard(allow_private_hosts=[entry]).usable(host, port, ["fd00::5"])) is allowed
    )


@pytest.mark.parametrize("entry", ["x.com", "X.com", "*.x.com", ".x.com", "https://x.com/home"])
def test_an_ignored_site_covers_subdomains_but_not_substrings(entry):
    hosts = ["x.com", "WWW.x.com.", "netflix.com", "x.com.au", "x.company"]
    assert list(filter(AddressGuard([entry]).ignores, hosts)) == ["x.com", "WWW.x.com."]


def test_an_ignored_site_matches_in_either_spelling():
    assert AddressGuard(["bücher.example"]).ignores("xn--bcher-kva.example")
    assert AddressGuard(["xn--bcher-kva.example"]).ignores("bücher.example")
