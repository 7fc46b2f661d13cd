"""An upstream proxy that itself plays every host's OAuth token endpoint, and reaches nothing.

token_service.py PORT FOLDER: the folder has service.pem and service.key, and gets `ready`.
"""

import base64
import http.server
import json
import ssl
import sys
from pathlib import Path

FOLDER = Path(sys.argv[2])
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(FOLDER / "service.pem", FOLDER / "service.key")
CLAIMS = base64.urlsafe_b64encode(b'{"exp": 4000000000}').decode().rstrip("=")
TOKENS = {"access_token": f"e30.{CLAIMS}.fresh", "id_token": f"e30.{CLAIMS}.fresh",
          "refresh_token": "fresh", "expires_in": 28800}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        inner = TLS.wrap_socket(self.connection, server_side=True)
        Handler(inner, self.client_address, self.server)

    def do_POST(self):
        print(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))[:500])
        self.send_response(200 if self.path.endswith("/token") else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        # Google's keeps the refresh token as it is.
        kept = "refresh_token" if self.path == "/token" else None
        self.wfile.write(json.dumps({k: v for k, v in TOKENS.items() if k != kept}).encode())


server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
(FOLDER / "ready").touch()
server.serve_forever()
