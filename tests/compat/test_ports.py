import socket

import pytest

import darkrun
from darkrun.compat.commands import ports


def test_a_client_that_sends_no_request_gets_the_frames_since_it_came():
    with ports.broadcasting("127.0.0.1", 0, ports.JSON) as broadcast:
        broadcast.send(b"0")
        client = socket.create_connection(("127.0.0.1", broadcast.port), timeout=30)
        received = client.recv(1)
        client.shutdown(socket.SHUT_WR)
        broadcast.send(b"1")
        broadcast.send(b"2")
    with client, client.makefile("rb") as stream:
        assert (received + stream.read()).endswith(b"application/json\r\n\r\n[\n1, \n2\n]")


def test_a_port_in_use_is_named():
    with (
        ports.broadcasting("127.0.0.1", 0, ports.JSON) as first,
        pytest.raises(darkrun.OutputError, match=f"cannot listen on port {first.port}"),
        ports.broadcasting("127.0.0.1", first.port, ports.MJPEG),
    ):
        pass
