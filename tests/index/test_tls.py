"""Batching TLS records loses no byte and no error."""

import random
import socket
import ssl

import pytest
import trustme

from rocmpin.network.tls import BatchingSocket

RECORD = 16 * 1024
DATA = random.Random(0).randbytes(3 * RECORD)


@pytest.fixture
def ends():
    """The client's TLS socket, and a function that sends it bytes, whole or with the last record damaged."""
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    asking = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    asking.sslsocket_class = BatchingSocket
    authority.configure_trust(asking)
    near, far = socket.socketpair()
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    server = serving.wrap_bio(incoming, outgoing, server_side=True)

    def send(data, *, is_damaged=False):
        server.write(data)
        records = outgoing.read()
        far.sendall(records[:-1] + bytes([records[-1] ^ is_damaged]))

    with far, asking.wrap_socket(near, server_hostname="127.0.0.1", do_handshake_on_connect=False) as client:
        client.setblocking(False)
        while not (has_shaken_hands(client) & has_shaken_hands(server)):
            incoming.write(far.recv(65536))
            has_shaken_hands(server)
            far.sendall(outgoing.read())
        client.settimeout(5)
        yield client, send


def has_shaken_hands(end):
    try:
        end.do_handshake()
    except ssl.SSLWantReadError:
        return False
    return True


def test_all_that_has_arrived_comes_at_once_and_the_timeout_stays(ends):
    client, send = ends
    send(DATA)
    assert (client.recv(65536) == DATA, client.gettimeout()) == (True, 5)
    send(b"more")
    assert client.recv(65536) == b"more"


@pytest.mark.parametrize("size", [100, RECORD, RECORD + 1, 2 * RECORD])
def test_no_more_comes_than_was_asked_for(ends, size):
    client, send = ends
    send(DATA)
    assert client.recv(size) == DATA[:size]
    assert DATA[size:].startswith(client.recv(65536))


def test_an_error_comes_after_the_bytes_before_it(ends):
    client, send = ends
    send(DATA, is_damaged=True)
    assert client.recv(65536) == DATA[: 2 * RECORD]
    with pytest.raises(ssl.SSLError):
        client.recv(65536)
