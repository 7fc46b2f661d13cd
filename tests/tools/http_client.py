"""A step that sends exact bytes to the proxy: http_client.py ACTION [ARGUMENT...]."""

import os
import socket
import ssl
import sys
import time
from urllib.parse import urlsplit

url = urlsplit(os.environ["http_proxy"])
client = socket.create_connection((url.hostname, url.port), timeout=20)
client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def talk(*pieces):
    """Sends each piece as a packet, with | for a line end, and prints all that comes back."""
    try:
        for piece in pieces:
            client.sendall(piece.replace("|", "\r\n").encode())
            time.sleep(0.02)
        client.shutdown(socket.SHUT_WR)
    except OSError:
        pass
    try:
        while data := client.recv(65536):
            print(data.decode().replace("\r", ""), end="")
    except ConnectionResetError:
        pass


def post_and_exit(target, size):
    head = f"POST http://{target}/ HTTP/1.1\r\nContent-Length: {size}\r\n\r\n"
    client.sendall(head.encode() + bytes(int(size)))


def make_hello(name):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = ssl.create_default_context().wrap_bio(incoming, outgoing, server_hostname=name)
    try:
        tls.do_handshake()
    except ssl.SSLWantReadError:
        return outgoing.read()[5:]


def cut(data, size):
    return [data[at:at + size] for at in range(0, len(data), size)]


def as_records(message, size):
    return b"".join(b"\x16\3\1" + len(part).to_bytes(2, "big") + part
                    for part in cut(message, size))


def greet(target, packets):
    client.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    assert b" 200 " in client.recv(100)
    try:
        for packet in packets:
            client.sendall(packet)
            time.sleep(0.003)
        print("answered" if client.recv(1) == b"\x16" else "no hello")
    except ConnectionError:
        print("reset")


def split_hello(target, name, first=""):
    """Sends `first`, given in hexadecimal, and a hello as records of 50 bytes, in packets of 70."""
    greet(target, cut(bytes.fromhex(first) + as_records(make_hello(name), 50), 70))


def long_hello(target, name, size):
    """Sends a hello that an unknown last extension brings to `size` bytes."""
    body = make_hello(name)[4:]
    at = 34
    for width in 1, 2, 1:
        at += width + int.from_bytes(body[at:at + width], "big")
    filler = int(size) - len(body) - 4
    extensions = body[at + 2:] + b"\xfa\xfa" + filler.to_bytes(2, "big") + bytes(filler)
    body = body[:at] + len(extensions).to_bytes(2, "big") + extensions
    greet(target, [as_records(b"\1" + len(body).to_bytes(3, "big") + body, 16384)])


def unfinished_hello(target, declared, sent, record):
    """Sends the start of a hello, and waits."""
    start = b"\1" + int(declared).to_bytes(3, "big") + bytes(int(sent))
    greet(target, [as_records(start, int(record))])


globals()[sys.argv[1]](*sys.argv[2:])
