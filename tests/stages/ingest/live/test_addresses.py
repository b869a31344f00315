import pytest

from schemas.errors import InputError
from schemas.live import StreamSettings
from stages.ingest.live.address import parse_address
from stages.ingest.live.authentication import TOKEN_VARIABLE, Authenticator
from stages.ingest.live.client_source import ClientSource
from stages.ingest.live.registry import create_network_source


@pytest.mark.parametrize(
    ("url", "connect", "expected", "is_listener"),
    [
        ("tcp://:9000", False, "tcp://127.0.0.1:9000", True),
        ("http://localhost:0", False, "http://127.0.0.1:0", True),
        ("ws://[::1]:9000", False, "ws://[::1]:9000", True),
        ("ws://me:secret@localhost/feed?key=secret", True, "ws://localhost:80", False),
        ("zmq://127.0.0.1:5555", False, "zmq://127.0.0.1:5555", False),
    ],
)
def test_network_source_address_omits_secrets(url, connect, expected, is_listener):
    source = create_network_source(url, StreamSettings(connect=connect))

    assert str(source.address) == expected
    assert isinstance(source, ClientSource) != is_listener


@pytest.mark.parametrize("url", ["udp://127.0.0.1:1", "tcp://127.0.0.1", "tcp://a:b", "zmq://a:0"])
def test_create_network_source_invalid_url_raises_input_error(url):
    with pytest.raises(InputError, match="://"):
        create_network_source(url, StreamSettings())


def test_create_network_source_connect_with_listen_only_scheme_raises_input_error():
    with pytest.raises(InputError, match="--connect"):
        create_network_source("http://127.0.0.1:1", StreamSettings(connect=True))


def test_authenticator_requires_token_unless_loopback(monkeypatch):
    """This test opens no socket."""
    public_address = parse_address("tcp://0.0.0.0:9000")
    monkeypatch.setenv(TOKEN_VARIABLE, " ")
    assert not Authenticator(parse_address("tcp://127.0.0.1:9000")).is_token_required
    with pytest.raises(InputError, match=TOKEN_VARIABLE):
        Authenticator(public_address)

    monkeypatch.setenv(TOKEN_VARIABLE, "secret")
    assert Authenticator(public_address).is_token_required
