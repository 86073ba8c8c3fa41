"""``-json_port`` and ``-mjpeg_port``: each client gets the frames from when it connects."""

import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from darkrun.support.errors import OutputError

_MOST_CLIENTS = 32
_PATIENCE_SECONDS = 5  # For a client that takes nothing.
_POLL_SECONDS = 0.1


class Format(NamedTuple):
    content_type: str
    opening: bytes
    between: bytes
    closing: bytes
    backlog: int  # The frames kept for a slow client, which loses older ones.


JSON = Format("application/json", b"[\n", b", \n", b"\n]", 256)
MJPEG = Format("multipart/x-mixed-replace; boundary=mjpegstream", b"", b"", b"", 4)


def mjpeg_part(jpeg: bytes) -> bytes:
    heading = f"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
    return heading.encode() + jpeg + b"\r\n"


class Broadcast:
    """As Darknet does, it answers without waiting for a request: some clients send none."""

    def __init__(self, listener: socket.socket, form: Format) -> None:
        self.port: int = listener.getsockname()[1]
        self._listener, self._form = listener, form
        self._backlogs: dict[threading.Thread, deque[bytes]] = {}
        self._changed, self._ended = threading.Condition(), False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    @property
    def has_clients(self) -> bool:
        return bool(self._backlogs)

    def send(self, frame: bytes) -> None:
        with self._changed:
            for backlog in self._backlogs.values():
                backlog.append(frame)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()
        self._acceptor.join()
        for thread in list(self._backlogs):
            thread.join(_PATIENCE_SECONDS)

    def _accept(self) -> None:
        self._listener.settimeout(_POLL_SECONDS)
        while not self._ended:
            with suppress(OSError):
                client, _ = self._listener.accept()
                if len(self._backlogs) >= _MOST_CLIENTS:
                    client.close()
                    continue
                thread = threading.Thread(target=self._serve, args=[client], daemon=True)
                with self._changed:
                    self._backlogs[thread] = deque(maxlen=self._form.backlog)
                thread.start()

    def _serve(self, client: socket.socket) -> None:
        form, thread = self._form, threading.current_thread()
        heading = f"HTTP/1.0 200 OK\r\nCache-Control: no-cache\r\nContent-Type: {form.content_type}"
        with client, suppress(OSError):
            client.settimeout(_PATIENCE_SECONDS)
            client.sendall(f"{heading}\r\n\r\n".encode() + form.opening)
            for number, frame in enumerate(self._frames(self._backlogs[thread])):
                client.sendall(form.between + frame if number else frame)
            client.sendall(form.closing)
            client.shutdown(socket.SHUT_WR)
            client.recv(1 << 16)  # Closing with its request unread would reset the connection.
        with self._changed:
            del self._backlogs[thread]

    def _frames(self, backlog: deque[bytes]) -> Iterator[bytes]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: backlog or self._ended)
                if not backlog:
                    return
                frame = backlog.popleft()
            yield frame


@contextmanager
def broadcasting(host: str, port: int | None, form: Format) -> Iterator[Broadcast | None]:
    if port is None or port < 0:
        yield None
        return
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded.
        cause = f"darkrun cannot listen on port {port} of {host} ({error})"
        raise OutputError(cause, "choose another port, or another --host") from None
    with listener:
        broadcast = Broadcast(listener, form)
        try:
            yield broadcast
        finally:
            broadcast.end()
