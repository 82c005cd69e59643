"""One HTTP request, seen through to an answer or to an error that names the address and the cause."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urljoin, urlsplit

from rocmpin import __version__
from rocmpin.addresses import without_secrets
from rocmpin.errors import NetworkError, UsageError
from rocmpin.files import SIZE_LIMIT
from rocmpin.index.credentials import Credentials
from rocmpin.index.mirrors import Mirrors
from rocmpin.index.pipconfig import PipConfig

if TYPE_CHECKING:
    import ssl

    import httpx

T = TypeVar("T")
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
_MOST_REDIRECTS = 10
_RETRIES_WHEN_UNREACHABLE = 2


class Transient(Exception):
    """A failure that may pass. One that `progressed` does not use up a retry."""

    def __init__(self, cause: str, *, pause: float = 0.0, progressed: bool = False) -> None:
        super().__init__(cause)
        self.pause, self.progressed = pause, progressed


class Fatal(Exception):
    """A failure that trying again will not mend."""


class Transport:
    def __init__(
        self,
        config: PipConfig,
        credentials: Credentials,
        mirrors: Mirrors,
        *,
        offline: bool = False,
        timeout: float | None = None,
        retries: int | None = None,
    ) -> None:
        self.config, self.credentials, self.mirrors, self.offline = config, credentials, mirrors, offline
        self.timeout = timeout or config.number("timeout", 15)
        self.retries = int(config.number("retries", 5)) if retries is None else retries
        self.on_request: Callable[[], None] = lambda: None
        self.stopped = threading.Event()
        self._clients: dict[bool, httpx.Client] = {}
        self._unreachable: dict[str, str] = {}
        self._lock = threading.Lock()

    def get(self, url: str, consume: Callable[[httpx.Response], T], headers: Callable[[], Mapping[str, str]]) -> T:
        """`consume` reads the answer, and is run again from the start if it fails on the way."""
        if self.offline:
            raise NetworkError(without_secrets(url), "is not in the cache, and --offline was given")
        self.on_request()
        import httpx

        host = urlsplit(self.mirrors.actual(url)).netloc
        failures = 0
        while not (cause := self._unreachable.get(host)):
            pause, retries = 0.0, self.retries
            try:
                return self._attempt(url, consume, headers())
            except Transient as error:
                cause, pause = str(error), error.pause
                failures = 0 if error.progressed else failures + 1
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                cause, retries, failures = describe(error), min(retries, _RETRIES_WHEN_UNREACHABLE), failures + 1
                if failures > retries or "certificate" in cause.lower():
                    self._unreachable[host] = cause
                    break
            except (Fatal, httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, ValueError) as error:
                cause = str(error)
                break
            except httpx.HTTPError as error:
                cause, failures = describe(error), failures + 1
            if failures > retries:
                cause += f" (tried {failures} times)" if failures > 1 else ""
                break
            if self.stopped.wait(
                min(_LONGEST_PAUSE, max(pause, _FIRST_PAUSE * 2 ** (failures - 1) if failures else 0))
            ):
                break
        raise self.failure(url, cause)

    def failure(self, url: str, cause: str) -> NetworkError:
        actual = self.mirrors.actual(url)
        through = f" (through the mirror {actual})" if actual != url else ""
        hint = "for a private CA, set pip's `cert` or SSL_CERT_FILE" if "certificate" in cause.lower() else ""
        return NetworkError(without_secrets(url), without_secrets(cause + through), hint=hint)

    def _attempt(self, url: str, consume: Callable[[httpx.Response], T], headers: Mapping[str, str]) -> T:
        url = self.mirrors.actual(url)
        for hop in range(_MOST_REDIRECTS):
            login = self.credentials.header_for(url, redirected=hop > 0)
            with self._client(url).stream("GET", url, headers={**headers, **login}) as response:
                status = response.status_code
                if response.has_redirect_location:
                    url = self.mirrors.actual(self.credentials.take_from(urljoin(url, response.headers["location"])))
                    continue
                if status in (408, 429) or (status >= 500 and status != 501):
                    raise Transient(status_of(response), pause=_retry_after(response.headers.get("retry-after", "")))
                return consume(response)
        raise Fatal(f"more than {_MOST_REDIRECTS} redirects")

    def _client(self, url: str) -> httpx.Client:
        import httpx

        parts = urlsplit(url)
        trusted = {parts.hostname, parts.netloc} & set(self.config.words("trusted-host"))
        verify = parts.scheme == "https" and not trusted
        with self._lock:
            if verify not in self._clients:
                proxy = self.config.text("proxy")
                try:
                    self._clients[verify] = httpx.Client(
                        verify=self._tls_context(verify),
                        proxy=(proxy if "://" in proxy else f"http://{proxy}") if proxy else None,
                        timeout=httpx.Timeout(self.timeout, pool=None),
                        limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
                        headers={"User-Agent": f"rocmpin/{__version__}"},
                    )
                except (ImportError, ValueError, httpx.InvalidURL) as error:
                    raise UsageError(without_secrets(f"the proxy setting cannot be used: {error}")) from None
            return self._clients[verify]

    def _tls_context(self, verify: bool) -> ssl.SSLContext:
        """What pip trusts: the system's store, and the bundles that its settings name."""
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        named = [self.config.text("cert"), os.environ.get("REQUESTS_CA_BUNDLE"), os.environ.get("CURL_CA_BUNDLE")]
        system = ssl.get_default_verify_paths()
        path = self.config.text("client-cert")
        try:
            if path:
                context.load_cert_chain(os.path.expanduser(path))
            if not verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
                return context
            if not (system.cafile or system.capath):
                import certifi

                named.append(certifi.where())
            # Each bundle takes tens of milliseconds to load, and they are often one file.
            for path in {os.path.realpath(os.path.expanduser(p)) for p in (*named, system.cafile, system.capath) if p}:
                context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
        except OSError as error:
            raise UsageError(f"{path}: the certificate cannot be loaded: {error.strerror or error}") from None
        return context

    def close(self) -> None:
        self.stopped.set()
        with self._lock:
            for client in self._clients.values():
                client.close()


def describe(error: Exception) -> str:
    kind = type(error).__name__
    if kind.endswith("Timeout"):
        return "timed out while connecting" if kind.startswith("Connect") else "timed out: the server stalled"
    return f"cannot connect: {error}" if kind == "ConnectError" else str(error) or kind


def status_of(response: httpx.Response) -> str:
    advice = "; give a login in the address or in netrc" if response.status_code == 401 else ""
    return f"HTTP {response.status_code} {response.reason_phrase}".rstrip() + advice


def read_body(response: httpx.Response) -> bytes:
    """The decoded body of a page or a metadata file."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > SIZE_LIMIT:
            raise Fatal("is larger than the limit of 64 MiB")
    return bytes(body)


def _retry_after(value: str) -> float:
    if value.strip().isdecimal():
        return float(value)
    from email.utils import mktime_tz, parsedate_tz

    moment = parsedate_tz(value)
    return mktime_tz(moment) - time.time() if moment else 0.0
