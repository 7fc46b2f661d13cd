"""An HTTP server with one path for each way to answer: http_origin.py ADDRESS PORT."""

import hashlib
import socket
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CANNED = {
    "/204": b"HTTP/1.1 204 No Content\r\n\r\n",
    "/304": b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
    "/hints": b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n",
    "/ambiguous": b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
    "/muddled": b"HTTP/1.1 304 Same\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
    "/spaced": b"HTTP/1.1 200 OK\r\nContent-Length : 3\r\n\r\nok\n",
    "/surplus": b"HTTP/1.1 204 No Content\r\n\r\nHTTP/1.1 299 Forged\r\nContent-Length: 0\r\n\r\n",
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        data = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            data += chunk
        return data

    def handle_expect_100(self):
        if self.path != "/early":
            return super().handle_expect_100()
        self.wfile.write(b"HTTP/1.1 403 Early\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        self.close_connection = True
        return False

    def stream(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        for _ in range(1000):
            if Path("seen").exists():
                self.wfile.write(b"7\r\nsecond\n\r\n0\r\n\r\n")
                return
            time.sleep(0.01)

    def answer(self):
        digest = hashlib.sha256(self.body()).hexdigest()
        Path("digest").write_text(digest)
        if self.path in CANNED:
            self.wfile.write(CANNED[self.path])
        elif self.path == "/stream":
            self.stream()
        elif self.path == "/close":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nuntil the end")
            self.close_connection = True
        elif self.path == "/upgrade" and "Upgrade" in self.headers:
            self.wfile.write(b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\n")
            self.wfile.write(self.rfile.read().upper())
            self.close_connection = True
        else:
            text = f"{self.requestline}\n{self.headers}{digest}\n".encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(text))
            self.wfile.write(b"" if self.command == "HEAD" else text)

    do_CONNECT = do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = answer


ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler)
Path(f"listening-{sys.argv[2]}").touch()
server.serve_forever()
