"""The address of a network source or of the dashboard."""

from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from schemas.errors import InputError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class Address:
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        """Return the URL without password, path or query, which is safe to log."""
        return f"{self.scheme}://{self.authority}"

    def make_bind_error(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot listen on {self}: {error.strerror or error}. Choose another address; port 0 "
            "selects a free port. To read from an existing server, add --connect."
        )


def parse_address(url: str, is_listener: bool = True, default_port: int | None = None) -> Address:
    """Parse `url`. Only a listener may have port 0, and only a client may use `default_port`."""
    scheme = url.partition("://")[0].lower()
    try:
        parts = urlsplit(url)
        host = parts.hostname or LOOPBACK
        port = default_port if parts.port is None and not is_listener else parts.port
    except ValueError:
        port = None
    if port is None or not (port or is_listener):
        raise InputError(f"The address needs a host and a port, as in {scheme}://{LOOPBACK}:9000.")
    return Address(scheme, LOOPBACK if is_listener and host == "localhost" else host, port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
