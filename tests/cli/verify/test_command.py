"""What `kvstore verify` decides without a server. tests/client/sglang/served runs it against real ones."""

import math
import socket

import pytest

from kvstore_cli.verify.command import verify
from kvstore_proto.errors import SettingsError, UnavailableError


def test_a_url_where_nothing_listens_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=url):
            verify(url)


def test_bad_flags_are_refused_before_any_request():
    with pytest.raises(SettingsError, match="Write it as http://"):
        verify("localhost:30000")
    with pytest.raises(SettingsError, match="--tolerance"):
        verify("localhost:30000", tolerance=math.nan)
