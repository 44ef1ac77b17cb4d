"""Serving the built site to this machine alone: browsers run Python only over http."""

import contextlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from e2e_lib.course import CourseError


class _Files(SimpleHTTPRequestHandler):
    # Browsers insist on these types, and Windows may have others registered.
    extensions_map = {  # noqa: RUF012
        ".js": "text/javascript",
        ".mjs": "text/javascript",
        ".wasm": "application/wasm",
    }

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the reader left the page
            super().handle()

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")  # so that a new build shows at once
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def open_server(site: Path, port: int) -> ThreadingHTTPServer:
    """A server for `site`, listening but not yet answering. Port 0 picks a free one."""
    if not (site / "index.html").is_file():
        raise CourseError(f"there is no site in {site}: run `e2e book` first")
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), partial(_Files, directory=str(site)))
    except (OSError, OverflowError) as error:
        raise CourseError(
            f"port {port} cannot be used ({error}): pick another with --port"
        ) from None
