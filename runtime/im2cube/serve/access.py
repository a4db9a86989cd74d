"""Who may ask a server, and for how much."""

import hmac
import ipaddress
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

from im2cube.errors import Error, InputError
from im2cube.inputs.reading import read_lines

TOKEN_VARIABLE = "IM2CUBE_TOKEN"
BODIES_HELD = 8  # all open requests together may hold as much as this many of the largest bodies


class Rejection(Error):
    """An answer other than 200, with its HTTP status."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class AccessRules:
    """Where a server listens, the token that it demands, and its limits."""

    address: str  # numeric, so that what was checked is what is bound
    port: int
    token: bytes | None = field(repr=False)
    max_body: int  # bytes, as sent and once inflated or decoded
    max_queue: int  # requests that have been accepted and not yet answered

    @property
    def url(self) -> str:
        return f"http://{f'[{self.address}]' if ':' in self.address else self.address}:{self.port}"

    def allows(self, authorization: bytes) -> bool:
        """Whether a request with this Authorization header may be answered."""
        scheme, _, given = authorization.partition(b" ")
        return self.token is None or (
            scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self.token)
        )


def address_and_token(
    host: str, token_file: Path | None, no_auth: bool
) -> tuple[str, bytes | None]:
    """The numeric address of `host`, and the token, which only loopback may do without."""
    if no_auth and token_file:
        raise InputError("give either --token-file or --no-auth, not both")
    try:
        address = str(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host must be an address or a name; {host!r}: {error}") from None
    token = None if no_auth else _read_token(token_file)
    if token is None and not no_auth and not ipaddress.ip_address(address).is_loopback:
        raise InputError(
            f"other machines can reach {host}, so the server needs a token: give --token-file FILE,"
            f" or set {TOKEN_VARIABLE}. With --no-auth it answers anyone."
        )
    return address, token


def _read_token(file: Path | None) -> bytes | None:
    text = "".join(read_lines(file, "a token")) if file else os.environ.get(TOKEN_VARIABLE)
    if text is None:
        return None
    if not (token := text.strip()) or not all("!" <= each <= "~" for each in token):
        raise InputError(f"{file or TOKEN_VARIABLE} must hold one word of ASCII, as the token")
    return token.encode()
