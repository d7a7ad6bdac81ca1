import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    """A webhook's receiver. It answers with `status`, once `may_answer` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/private-path"
        self.status = 204
        self.received = queue.SimpleQueue()
        self.may_answer = threading.Event()
        self.may_answer.set()

    def taken(self):
        """The headers and body of each request since the last call."""
        return [self.received.get() for _ in range(self.received.qsize())]

    def handle_error(self, request, client_address):
        """Tests kill senders in mid-request."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.put((dict(self.headers), body))
        self.server.may_answer.wait()
        self.send_response(self.server.status)
        self.send_header("Location", self.server.url)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass
