"""Keeps a connection open in the background, and says later whether it still works.

caller.py hold NAME WAY HOST:PORT [SERVER_NAME]
caller.py check NAME...

The two talk by files, since gVisor keeps a socket that a step makes to itself.
"""

import os
import socket
import ssl
import sys
import time
from pathlib import Path

from tunnel import ask, established, proxy


def dial(target):
    host, port = target.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=5)


def echoes(client):
    client.sendall(b"\0")
    return "open" if client.recv(1) else "ended"


def fetches(client, url, host):
    client.sendall(f"HEAD {url} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    status = client.recv(65536)[9:12].decode()
    return {"200": "open", "": "ended"}.get(status, status)


def connect(way, target, name=None):
    """Returns a function that tries the connection."""
    if way == "plain":
        client = proxy()
        return lambda: fetches(client, f"http://{target}/", target)
    client = established(ask(target)) if way == "tunnel" else dial(target)
    if way == "tls":
        client = ssl.create_default_context(cafile="ca.pem").wrap_socket(client,
                                                                         server_hostname=name)
        return lambda: fetches(client, "/", name)
    if way == "http":
        return lambda: fetches(client, "/", target)
    return lambda: echoes(client)


def take(path):
    """Waits for a file, and removes it."""
    due = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < due
        time.sleep(0.03)
    text = path.read_text()
    path.unlink()
    return text


def hold(name, *how):
    attempt = connect(*how)
    assert attempt() == "open"
    if os.fork():
        return
    for fd in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    state = "open"
    while state == "open":
        take(Path(f"{name}.question"))
        try:
            state = attempt()
        except OSError as error:
            state = "stuck" if isinstance(error, TimeoutError) else "cut"
        Path(f"{name}.draft").write_text(state)
        os.rename(f"{name}.draft", f"{name}.answer")


def check(*names):
    for name in names:
        Path(f"{name}.question").write_text("")
    print(*(take(Path(f"{name}.answer")) for name in names))


{"hold": hold, "check": check}[sys.argv[1]](*sys.argv[2:])
