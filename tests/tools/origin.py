"""The servers of tests/lib/origin.bash. Each request that arrives is a line in `received`."""

import base64
import contextlib
import gzip
import hashlib
import http.server
import json
import os
import socket
import socketserver
import ssl
import struct
import sys
import threading
import time
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

VALUE = sys.argv[1]


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        while self.rfile.readline().strip():
            pass
        return body

    def begin(self, status=200, **fields):
        self.send_response(status)
        for name, value in fields.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, body, status=200, **fields):
        self.begin(status, Content_Length=len(body), **fields)
        self.wfile.write(body)

    def drip(self, pieces):
        for piece in pieces:
            self.wfile.write(piece)
            time.sleep(0.001)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.connection.detach())

    def serve(self):
        # As many servers do, it takes a GET to have no body.
        self.body = b"" if self.command == "GET" else self.read_body()
        self.login = self.headers.get("Authorization", "").encode()
        with open("received", "a") as log:
            print(json.dumps([self.command, self.path, dict(self.headers), str(self.body[:200])]),
                  file=log)
        page = self.path.split("?")[0].split("/")[1]
        getattr(self, "page_" + page, lambda: self.reply(b"fine\n"))()

    do_GET = do_POST = do_PUT = do_DELETE = do_TRACE = serve

    def page_private(self):
        basic = base64.b64encode(b"me:" + VALUE.encode())
        is_known = self.login in (b"Bearer " + VALUE.encode(), b"Basic " + basic)
        self.reply(b"welcome\n" if is_known else b"stranger\n")

    def page_token(self):
        """A token endpoint that refreshes anything but a spent token."""
        fresh = hashlib.sha256(self.body).hexdigest()[:8]
        body = json.dumps({"access_token": "access-" + fresh, "refresh_token": "refresh-" + fresh,
                           "id_token": "id-" + "x" * 3000, "expires_in": 3600}).encode()
        if "gzip" in self.headers.get("Accept-Encoding", "") or b"gzip" in self.body:
            self.reply(gzip.compress(body), Content_Encoding="gzip")
        else:
            self.begin(400 if b"spent" in self.body else 200, Transfer_Encoding="chunked")
            time.sleep(0.3 if b"slow" in self.body else 0)
            self.drip(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:], b""))

    def page_away(self):
        self.reply(b"", 302, Location="https://www.example.test:8443/private")

    def page_digest(self):
        self.reply(hashlib.sha256(self.body).hexdigest().encode())

    def page_echo(self):
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            self.page_gzip()
        elif "Range" in self.headers:
            self.reply(self.login[:20], 206)
        else:
            self.reply(self.login, X_Echo=self.login.decode())

    def page_spelled(self):
        text = self.login.decode()
        forms = [quote(text, safe=" "), quote(text, safe=" /"), text.lower(),
                 text.replace("/", "%2f").replace("+", "%2b"), text.replace("/", "\\/"),
                 text.replace("+", "\\u002B"), text.replace("+", "&#43;"),
                 text.replace("/", "&#x2F;")]
        self.reply("\n".join(forms).encode())

    def page_parts(self):
        self.begin(Transfer_Encoding="chunked")
        self.wfile.write(b"%x\r\n%s\r\n" % (len(self.body), self.body))
        self.drip([b"1\r\n\n\r\n0\r\n\r\n"])

    def page_word(self):
        self.begin(Transfer_Encoding="chunked")
        self.drip([b"5\r\nalpha\r\n"])
        self.rfile.read(1)
        self.close_connection = True

    def page_gzip(self):
        self.reply(gzip.compress(self.login), Content_Encoding="gzip")

    def page_chunks(self):
        self.begin(Transfer_Encoding="chunked")
        self.drip([b"1;%s\r\n%c\r\n" % (self.login, byte) for byte in self.login])
        self.drip([b"0\r\nX-Late: ", self.login[:15], self.login[15:], b"\r\n\r\n"])

    def page_records(self):
        self.begin(Content_Length=len(self.login))
        self.drip([b"%c" % byte for byte in self.login])

    def page_cut(self):
        self.begin(Content_Length=1000)
        self.drip([self.login[:-1]])
        self.close_connection = True

    def page_unframed(self):
        self.begin(Connection="close")
        self.drip([self.login[:15], self.login[15:]])

    def page_reset(self):
        self.begin(Connection="close")
        self.drip([b"first\n" + self.login[:-1]])
        self.reset()

    def page_stall(self):
        """Resets once an upload, which it does not read, has filled every buffer on the way."""
        self.begin(Connection="close")
        time.sleep(0.3)
        self.reset()

    def page_says(self):
        """Its query is its answer, as on a server that lets a client split a response."""
        self.wfile.write(unquote_to_bytes(self.path.partition("?")[2]))

    def page_goodbye(self):
        self.page_unframed()
        with contextlib.suppress(OSError):
            self.connection.unwrap()

    def page_stream(self):
        self.begin(Transfer_Encoding="chunked")
        self.drip([b"d\r\ndata: first\n\n\r\n"])
        self.rfile.read(1)
        self.close_connection = True

    def page_socket(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.begin(101, Upgrade="websocket", Connection="Upgrade",
                   Sec_WebSocket_Accept=base64.b64encode(
                       hashlib.sha1(key.encode()).digest()).decode())
        size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        heard = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size)))
        frames = [(0x01, heard + self.login[:15]), (0x89, b"ping"), (0x80, self.login[15:]),
                  (0x88, b"\x03\xe8")]
        self.drip([bytes([first, len(content)]) + content for first, content in frames])
        self.rfile.read(18)
        self.close_connection = True

    def log_message(self, *arguments):
        pass


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128


def listen(port, name=None, old_ciphers=None):
    server = Server(("198.51.100.80", port), Handler)
    if name:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if old_ciphers:
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers(old_ciphers + ":@SECLEVEL=0")
        context.load_cert_chain(name + ".pem", name + ".key")
        server.socket = context.wrap_socket(server.socket, server_side=True,
                                            do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever).start()


listen(8081)
silent = socket.create_server(("198.51.100.80", 8082), backlog=2048)
listen(8443, "web")
listen(8444, "impostor")
listen(8445, "github")
listen(8446, "impostor", "aNULL")
listen(8447, "weak", "DEFAULT")
Path("origin-ready").touch()
threading.Event().wait()
