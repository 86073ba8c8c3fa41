"""The server's socket, and its life from warm-up to the last answer."""

import asyncio
import gc
import logging
import os
import socket
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from darkrun.server.access import KEY_VARIABLE, Access, is_loopback
from darkrun.server.app import Log, create_app
from darkrun.server.limits import LIMITS, UPLOAD_SECONDS
from darkrun.server.service import Service
from darkrun.support.errors import ArgumentError, DarkrunWarning, warn

_IDLE_SECONDS = 75  # Past the minute for which load balancers keep a connection for reuse.
_STOPPING_SECONDS = 60  # A client that never reads its answer must not keep the server alive.


class _Connection(H11Protocol):
    """uvicorn would wait for ever for headers, and for the rest of a body that was refused."""

    _cut_off: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_client(True)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_client(self.cycle is None or self.cycle.response_complete)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._time_client(False)

    def _time_client(self, waiting: bool) -> None:
        if waiting and not self._cut_off:
            self._cut_off = self.loop.call_later(UPLOAD_SECONDS.value, self.transport.close)
        elif not waiting and self._cut_off:
            self._cut_off.cancel()
            self._cut_off = None


def bind(host: str, port: int) -> socket.socket:
    """Takes the port, so that a clash shows before the models load. It does not listen yet."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    # Else the body of an answer waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if os.name == "posix":  # A restart gets the port at once. On Windows it would share it.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:  # The second is for a name that cannot be encoded.
        listener.close()
        cause = f"cannot listen on {host}:{port} ({getattr(error, 'strerror', error)})"
        raise ArgumentError(cause, "give another --port or --host") from None
    return listener


def access_at(address: str, hosts: Iterable[str]) -> Access:
    """The rules for a server on this IP address, which also goes by the names ``hosts``."""
    key, loopback = os.environ.get(KEY_VARIABLE, "").strip() or None, is_loopback(address)
    if key is None and not loopback:
        cause = f"anyone who can reach {address} can use this server, since it has no key"
        warn(cause, f"set {KEY_VARIABLE}")
    elif key is None and KEY_VARIABLE in os.environ:
        warn(f"{KEY_VARIABLE} is empty, so the server asks for no key", "set it, or unset it")
    return Access(key, loopback, frozenset(host.lower() for host in hosts))


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def http_server(service: Service, log: Log | None = None) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(service, log),
        http=_Connection,
        ws="none",
        proxy_headers=False,
        server_header=False,
        log_level="error",
        access_log=False,  # It would hold each query, and so a key that was sent in one.
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_STOPPING_SECONDS,
    )
    config.load()
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # The client is told instead.
    return uvicorn.Server(config)


def serve(
    service: Service, listener: socket.socket, on_ready: Callable[[], object], log: Log | None
) -> None:
    """Until SIGTERM or Ctrl-C, and then until all that was accepted has its answer."""
    for limit in LIMITS:
        limit.check(0, "a request has")  # A variable that is no number is not a client's fault.
    with closing(service.queue):
        service.queue.warm_up(service.models.values())
        server = http_server(service, log)
        gc.freeze()  # Else a full collection, of all that is loaded by now, delays some request.
        # A doubt about an upload is no error, even under --strict. And by default Python would
        # keep each one's text, with the client's name for the file, so as not to repeat it.
        warnings.simplefilter("always", DarkrunWarning)
        listener.listen()
        with suppress(KeyboardInterrupt):  # uvicorn raises the signal again, once it has finished.
            on_ready()
            server.run([listener])
