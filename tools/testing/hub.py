"""A stand-in for the model hub, on loopback."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Hub(ThreadingHTTPServer):
    def __init__(self, files: dict[tuple[str, str], Path]) -> None:
        """`files` are by repository and by path within it."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.address = files, f"http://127.0.0.1:{self.server_port}"
        self.asked: list[tuple[str, int]] = []
        """The path and the first byte of each download."""
        self.refused: set[str] = set()
        """Paths whose download fails."""


class _Handler(BaseHTTPRequestHandler):
    server: Hub

    def _file(self) -> tuple[str, str]:
        repository, _, path = self.path[1:].partition("/resolve/main/")
        return repository, path

    def _headers(self, size: int, start: int = 0) -> None:
        self.send_response(206 if start else 200)
        self.send_header("ETag", '"v1"')
        self.send_header("Content-Length", str(size - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.end_headers()

    def do_HEAD(self) -> None:
        if (source := self.server.files.get(self._file())) is None:
            return self.send_error(404)
        self._headers(source.stat().st_size)

    def do_GET(self) -> None:
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        if self.path.startswith("/api/models/") and "/tree/" in self.path:
            paths = (path for owner, path in self.server.files if f"/{owner}/tree/" in self.path)
            data = json.dumps(
                [{"type": "file", "path": p, "size": 1, "oid": "0"} for p in paths]
            ).encode()
        elif (source := self.server.files.get(self._file())) is None:
            return self.send_error(404)
        else:
            self.server.asked.append((self._file()[1], start))
            if self._file()[1] in self.server.refused:
                return self.send_error(403)
            data = source.read_bytes()
        self._headers(len(data), start)
        self.wfile.write(data[start:])

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def start_hub(files: dict[tuple[str, str], Path]) -> Iterator[Hub]:
    with Hub(files) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
