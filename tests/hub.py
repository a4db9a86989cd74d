"""A stand-in for the Hugging Face hub."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def hub(tmp_path):
    """A hub on the loopback address. Gives its folder, and the variables that point at it."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = tmp_path / "hub" / re.sub(r"/resolve/\w+", "", self.path).lstrip("/")
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        home = str(tmp_path / "home")
        yield tmp_path / "hub", {"HF_ENDPOINT": endpoint, "HF_HOME": home, "NO_PROXY": "127.0.0.1"}
        server.shutdown()
