"""A proxy at which an agent can be caught with its signal unsent."""

import http.server
import threading

from tests.protocol import send


class HeldSignals(http.server.ThreadingHTTPServer):
    """Passes polls and logins on. Anything else sets `holding`, and is never answered."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.holding = threading.Event()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        if self.command != "GET" and not self.path.endswith("/auth/tokens"):
            self.server.holding.set()
            self.server.closing.wait()
            return
        answer = send(self.command, self.path, body, None, headers=self.headers.items())
        self.send_response_only(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    do_GET = do_POST = do_PUT = relay
