import pytest

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import Address


@pytest.mark.parametrize(
    ("url", "shown", "is_loopback"),
    [
        ("tcp://127.0.0.1:5000", "127.0.0.1:5000", True),
        ("HTTP://localhost:80/", "localhost:80", True),
        (" 127.8.9.1:1 ", "127.8.9.1:1", True),
        ("tcp://[::1]:5000", "[::1]:5000", True),
        ("tcp://[::ffff:127.0.0.1]:1", "[::ffff:127.0.0.1]:1", True),
        ("tcp://0.0.0.0:0", "0.0.0.0:0", False),
        ("tcp://[::]:1", "[::]:1", False),
        ("tcp://127.0.0.1.example.com:1", "127.0.0.1.example.com:1", False),
        ("meta_0.kv-store:5000", "meta_0.kv-store:5000", False),
    ],
)
def test_addresses(url, shown, is_loopback):
    address = Address.parse(url)
    assert (str(address), address.is_loopback) == (shown, is_loopback)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "5000",
        "tcp://host",
        "host:65536",
        "https://h:1",
        "tcp://::1:5",
        "10.0.0.256:1",
        "a..b:1",
        "h:1/x",
        "u:pw@h:1",
    ],
)
def test_bad_addresses_say_how_to_write_one(url):
    with pytest.raises(SettingsError, match=r"tcp://|characters") as refusal:
        Address.parse(url)
    assert "pw" not in str(refusal.value)
