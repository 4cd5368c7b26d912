"""The HTTP server: who may ask what, and how answers are sent."""

import hmac
import ipaddress
import logging
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import IO, Any, NamedTuple, cast
from urllib.parse import parse_qsl, urlsplit

from kmc.errors import InputError
from kmcd.config import Config, split_address
from kmcd.errors import DaemonError

Query = Mapping[str, str]
PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")
TEXT = "text/plain; charset=utf-8"
log = logging.getLogger(__name__)


class Reply(NamedTuple):
    body: bytes | Callable[[IO[bytes]], None]  # or something that writes it
    content_type: str = "application/json"
    status: HTTPStatus = HTTPStatus.OK


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        self.reply = Reply(f"{reason}\n".encode(), TEXT, status)


Routes = Mapping[str, Callable[[Query], Reply]]


class Server(ThreadingHTTPServer):
    """`public` routes are for anyone. `private` ones need the token or, without one, loopback."""

    request_queue_size = 64

    def __init__(self, config: Config, public: Routes, private: Routes) -> None:
        self.public, self.private, self.token = public, private, config.token
        host, port = split_address(config.http)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise DaemonError(f"cannot listen on {config.http}: {error}; change --http") from None
        self.address = f"{config.http.rpartition(':')[0]}:{self.server_port}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("A request from %s broke off", client_address[0], exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        try:
            reply = self._route()
        except Refusal as refusal:
            reply = refusal.reply
        except InputError as error:
            reply = Refusal(HTTPStatus.BAD_REQUEST, str(error)).reply
        except Exception:
            log.exception("Could not answer a request")
            reply = Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "see the daemon's log").reply
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        if reply.status == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        if isinstance(reply.body, bytes):
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)
        else:
            self.end_headers()
            reply.body(cast(IO[bytes], self.wfile))

    def log_message(self, format: str, *args: Any) -> None:
        """Requests name sessions, so they are not logged."""

    def _route(self) -> Reply:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path in self.server.public:
            return self.server.public[url.path](query)
        if url.path not in self.server.private:
            known = ", ".join([*self.server.public, *self.server.private])
            raise Refusal(HTTPStatus.NOT_FOUND, f"try {known}")
        self._authorise()
        return self.server.private[url.path](query)

    def _authorise(self) -> None:
        proxied = any(name in self.headers for name in PROXY_HEADERS)
        if token := self.server.token:
            given = self.headers.get("Authorization", "").encode("latin-1")
            if not hmac.compare_digest(given, f"Bearer {token.text}".encode()):
                raise Refusal(HTTPStatus.UNAUTHORIZED, "this needs the daemon's token (KMCD_TOKEN)")
        elif proxied or not is_local(self.client_address[0], self.headers.get("Host", "")):
            reason = "session data is served beyond loopback only with a token: set KMCD_TOKEN"
            raise Refusal(HTTPStatus.FORBIDDEN, reason)


def is_local(peer: str, host_header: str) -> bool:
    """Whether a request comes from this machine and was meant for it.

    A browser that another site has misled names another host. A proxy may well not.
    """
    with suppress(ValueError):
        host = urlsplit(f"//{host_header}").hostname or ""
        named = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        source = ipaddress.ip_address(peer.removeprefix("::ffff:"))
        return source.is_loopback and named.is_loopback
    return False
