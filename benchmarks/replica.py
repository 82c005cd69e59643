"""A loopback copy of the default index, over TLS, with a round trip added to each exchange.

It serves the real pages and wheels. What it has not yet recorded it fetches from pip's default index,
which happens only in a benchmark's untimed first pass.
"""

from __future__ import annotations

import gzip
import hashlib
import json
import re
import ssl
import sys
import threading
import time
import zipfile
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urljoin

import httpx
import trustme

from rocmpin.files import write_atomically
from rocmpin.network.cache import Cache
from rocmpin.network.pipconfig import default_index

JSON = "application/vnd.pypi.simple.v1+json"
store, round_trip, offers_metadata = Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3] == "metadata"
bytes_per_second = float(sys.argv[4])
originals: dict[str, str] = {}
link = threading.Lock()


def wait_for_the_link(size: int) -> None:
    """Take as long as `size` bytes do on a link of limited bandwidth, which all connections share."""
    if bytes_per_second:
        with link:
            time.sleep(size / bytes_per_second)


def recorded(name: str, url: str) -> Path:
    if not (store / name).exists():
        response = httpx.get(url, headers={"Accept": JSON}, follow_redirects=True, timeout=300)
        write_atomically(store / name, response.raise_for_status().content, durable=False)
    return store / name


@cache
def page(project: str) -> bytes:
    url = f"{default_index(Cache()).url}/{project}/"
    document = json.loads(recorded(f"{project}.json", url).read_bytes())
    for file in document["files"]:
        originals[file["filename"]] = urljoin(url, file["url"])
        file["url"] = f"/files/{file['hashes']['sha256']}/{file['filename']}"
        file["core-metadata"] = offers_metadata and file["filename"].endswith(".whl")
        file.pop("data-dist-info-metadata", None)
    return gzip.compress(json.dumps(document).encode())


@cache
def metadata(filename: str) -> bytes:
    with zipfile.ZipFile(recorded(filename, originals.get(filename, ""))) as archive:
        return archive.read(next(n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self) -> None:
        time.sleep(2 * round_trip)  # one for TCP's handshake and one for TLS's
        super().setup()

    def do_GET(self) -> None:
        time.sleep(round_trip)
        name = unquote(self.path).rstrip("/").rpartition("/")[2]
        if self.path.startswith("/simple/"):
            tag = f'"{hashlib.sha256(name.encode()).hexdigest()}"'
            headers = {"Content-Type": JSON, "Content-Encoding": "gzip", "Cache-Control": "max-age=600", "ETag": tag}
            self.answer(*((304, b"") if self.headers.get("If-None-Match") == tag else (200, page(name))), headers)
        elif name.endswith(".metadata"):
            self.answer(200, metadata(name.removesuffix(".metadata")), {"Cache-Control": "max-age=365000000"})
        else:
            self.send_file(recorded(name, originals.get(name, "")))

    def do_HEAD(self) -> None:
        self.do_GET()

    def answer(self, status: int, body: bytes, headers: dict[str, str], length: int | None = None) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body) if length is None else length)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_file(self, path: Path) -> None:
        size = path.stat().st_size
        start, end, headers = 0, size, {"Accept-Ranges": "bytes", "Cache-Control": "max-age=365000000"}
        if span := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            start = int(span[1]) if span[1] else max(size - int(span[2]), 0)
            end = min(int(span[2]) + 1, size) if span[1] and span[2] else size
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self.answer(206 if span else 200, b"", headers, end - start)
        with open(path, "rb") as stream:
            stream.seek(start)
            for offset in range(start, end if self.command == "GET" else start, 1 << 20):
                block = stream.read(min(1 << 20, end - offset))
                wait_for_the_link(len(block))
                self.wfile.write(block)

    def log_message(self, *arguments: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments: object) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # clients hang up when they have read enough
            super().handle_error(*arguments)


if __name__ == "__main__":
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(store / "ca.pem")
    server = Server(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    print(f"https://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
