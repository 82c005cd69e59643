"""A loopback web server whose answers, and faults, a test chooses."""

import contextlib
import hashlib
import html
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

JSON = "application/vnd.pypi.simple.v1+json"


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None
    """Close the connection after this many bytes of the body."""
    stall: bool = False
    """Go silent there instead."""
    ranges: bool = True
    suffix_status: int | None = None
    """The status with which a range such as `bytes=-100` is refused, or with 200 ignored."""
    length: bool = True


class Server:
    def __init__(self, tls=None):
        self.routes = {}
        """A path's reply; or a list of them, served in turn with the last one for ever."""
        self.fallback = lambda path: Reply(status=404)
        self.requests = []
        self.answers = []
        """The path, the status and the length of the body of each answer. A client may hang up before its end."""
        self._closing = threading.Event()
        self._http = _Threaded(("127.0.0.1", 0), self._handler())
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def hits(self, ending):
        """The headers of each request whose path ends so."""
        return [headers for path, headers in self.requests if path.endswith(ending)]

    def bytes_of(self, ending):
        """The length of all the bodies that were offered for the paths that end so."""
        return sum(length for path, _, length in self.answers if path.endswith(ending))

    def _reply_to(self, path):
        route = self.routes.get(path) or self.fallback(path)
        return (route.pop(0) if len(route) > 1 else route[0]) if isinstance(route, list) else route

    def _handler(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                path = unquote(urlsplit(self.path).path)
                server.requests.append((path, self.headers))
                reply = server._reply_to(path)
                status, body, headers = _negotiate(reply, self.headers)
                server.answers.append((path, status, len(body)))
                self.send_response(status)
                for name, value in (headers | ({"Content-Length": len(body)} if reply.length else {})).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command == "GET":
                    with contextlib.suppress(OSError):
                        self.wfile.write(body[: reply.cut_at])
                if reply.stall:
                    server._closing.wait(20)
                self.close_connection = reply.cut_at is not None or not reply.length

            def do_HEAD(self):
                self.do_GET()

            def log_message(self, *arguments):
                pass

        return Handler


class _Threaded(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


def _negotiate(reply, asked):
    body, headers = reply.body, dict(reply.headers)
    if reply.status != 200:
        return reply.status, body, headers
    if "ETag" in headers and asked.get("If-None-Match") == headers["ETag"]:
        return 304, b"", headers
    span = re.fullmatch(r"bytes=(\d*)-(\d*)", asked.get("Range", ""))
    if not (span and reply.ranges):
        return 200, body, headers
    if reply.suffix_status and not span[1]:
        return reply.suffix_status, body if reply.suffix_status == 200 else b"", headers | {"Accept-Ranges": "bytes"}
    start = int(span[1]) if span[1] else max(len(body) - int(span[2]), 0)
    end = min(int(span[2]), len(body) - 1) if span[1] and span[2] else len(body) - 1
    if start >= len(body):
        return 416, b"", headers
    return 206, body[start : end + 1], headers | {"Content-Range": f"bytes {start}-{end}/{len(body)}"}


def json_page(files, directory, *, metadata=False, headers=None):
    entries = [
        {
            "filename": file.filename,
            "url": directory + quote(file.filename),
            "hashes": {"sha256": file.sha256},
            "size": len(file.data),
            "upload-time": file.uploaded,
            "requires-python": file.requires_python,
            "yanked": file.yanked,
            "core-metadata": metadata and bool(file.metadata) and {"sha256": hashlib.sha256(file.metadata).hexdigest()},
        }
        for file in files
    ]
    page = {"meta": {"api-version": "1.1"}, "name": files[0].project if files else "", "files": entries}
    return Reply(json.dumps(page).encode(), headers={"Content-Type": JSON, **(headers or {})})


def anchor(file, directory, *, hashed=True, metadata=False):
    attributes = f' data-requires-python="{html.escape(file.requires_python)}"' if file.requires_python else ""
    attributes += " data-yanked" if file.yanked else ""
    if metadata and file.metadata:
        attributes += f' data-dist-info-metadata="sha256={hashlib.sha256(file.metadata).hexdigest()}"'
    fragment = f"#sha256={file.sha256}" if hashed else ""
    return f'<a href="{directory}{quote(file.filename)}{fragment}"{attributes}>{file.filename}</a><br/>'


def html_page(anchors):
    body = "\n".join(
        ["<!DOCTYPE html>", "<html>", "<body>", *anchors, "</body>", "</html>", "<!--TIMESTAMP 1700000000-->"]
    )
    return Reply(body.encode(), headers={"Content-Type": "text/html"})


class Index(Server):
    """A plain index at /simple/."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.simple = f"{self.url}/simple/"
        self.projects = {}

    def add(self, *files, as_html=False, metadata=False, hashed=True, ranges=True, headers=None):
        for file in files:
            listed = self.projects.setdefault(file.project, {})
            listed[file.filename] = file
            self.routes[f"/files/{file.filename}"] = Reply(file.data, ranges=ranges)
            if metadata:
                self.routes[f"/files/{file.filename}.metadata"] = Reply(file.metadata)
            self.routes[f"/simple/{file.project}/"] = (
                html_page(anchor(one, "../../files/", hashed=hashed, metadata=metadata) for one in listed.values())
                if as_html
                else json_page(list(listed.values()), "../../files/", metadata=metadata, headers=headers)
            )
        return files[0]
