"""A TCP proxy in front of MinIO that can refuse requests or cut uploads short."""

import socket
import socketserver
import threading
from contextlib import suppress

_BODY = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
_BUSY = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(_BODY)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream_port, self.url = upstream_port, f"http://127.0.0.1:{self.server_address[1]}"
        self.to_refuse = self.to_cut = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        address = "127.0.0.1", self.server.upstream_port
        with suppress(OSError), socket.create_connection(address) as upstream:
            threading.Thread(target=self._answer, args=[upstream], daemon=True).start()
            try:
                self._forward(upstream)
            finally:
                upstream.shutdown(socket.SHUT_RDWR)

    def _forward(self, upstream):
        proxy = self.server
        while data := self.request.recv(1 << 16):
            starts_a_request = data.startswith((b"GET /", b"PUT /", b"DELETE /"))
            if starts_a_request and proxy.to_refuse > 0:
                proxy.to_refuse -= 1
                self.request.sendall(_BUSY + _BODY)
                return
            if not starts_a_request and proxy.to_cut > 0:
                proxy.to_cut -= 1
                upstream.sendall(data[: len(data) // 2])
                return
            upstream.sendall(data)

    def _answer(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(1 << 16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
