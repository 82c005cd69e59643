"""Send HTTP requests through mirrors and redirects, with retries. A failure names the URL and the cause."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import urljoin

from rocmpin.errors import NetworkError
from rocmpin.files import SIZE_LIMIT
from rocmpin.network.auth import CredentialStore, KeyringError, ask_keyring
from rocmpin.network.connections import Connections, is_certificate_failure
from rocmpin.network.pipconfig import PipConfig
from rocmpin.urls import Redacted, as_literal, conceal, expand_url, unset_variables, without_secrets, without_userinfo

if TYPE_CHECKING:
    import httpx


logger = logging.getLogger(__name__)

T = TypeVar("T")
_FIRST_PAUSE = 0.25
_MAX_PAUSE = 60.0
_SHORT_BODY = 16 * 1024
_MAX_REDIRECTS = 10
_RETRIES_WHEN_UNREACHABLE = 2


class Transport:
    """Sends every GET request of a run, and remembers which hosts are unreachable."""

    def __init__(
        self,
        config: PipConfig,
        credentials: CredentialStore,
        mirrors: Mirrors,
        *,
        offline: bool = False,
        timeout: float | None = None,
        retries: int | None = None,
    ) -> None:
        self._config = config
        self.credentials = credentials
        self.mirrors = mirrors
        self.offline = offline
        self._connections = Connections(config, timeout or config.number("timeout", 15))
        self.retries = int(config.number("retries", 5)) if retries is None else retries
        self.on_request: Callable[[], None] = lambda: None
        self.stopped = threading.Event()
        self._unreachable: dict[str, _FailedAttempt] = {}

    def get(self, url: str, consume: Callable[[httpx.Response], T], headers: Callable[[], Mapping[str, str]]) -> T:
        """Request a URL with retries, and return what `consume` makes of the response. Raises `NetworkError`.

        `headers` and `consume` are called afresh for each attempt. `consume` may raise `TransientError` or
        `FatalError`.
        """
        if self.offline:
            raise NetworkError(without_secrets(url), "is not in the cache, and --offline was given")
        self.on_request()
        import httpx
        from socksio import SOCKSError

        host = _host_of(expand_url(self.mirrors.actual(url)))
        failures = 0
        while host not in self._unreachable:
            try:
                return self._attempt(url, consume, headers())
            except (TransientError, FatalError, httpx.HTTPError, httpx.InvalidURL, SOCKSError, ValueError) as error:
                failure = self._classify(error)
            failure = failure._replace(cause=conceal(failure.cause, self.mirrors.actual(url)))
            failures = 0 if failure.progressed else failures + 1
            if failures > failure.retries:
                raise self._give_up(url, host, failure, failures)
            pause = _pause_after(failure, failures)
            logger.debug("retrying %s in %.2f s: %s", Redacted(url), pause, without_secrets(failure.cause))
            if self.stopped.wait(pause):
                raise self._error(url, failure)
        raise self._error(url, self._unreachable[host])

    def close(self) -> None:
        self.stopped.set()
        self._connections.close()

    def _attempt(self, url: str, consume: Callable[[httpx.Response], T], headers: Mapping[str, str]) -> T:
        """Make one attempt.

        Redirects are followed here, not by httpx, so that each hop gets its own mirror and its own credentials.
        """
        written = shown = self.mirrors.actual(url)
        url = expand_url(written)  # here alone: what a server answers is never expanded
        for hop in range(_MAX_REDIRECTS):
            with self._request(url, headers, redirected=hop > 0) as response:
                logger.debug("GET %s: %d", Redacted(shown), response.status_code)
                if response.has_redirect_location:
                    location = self.mirrors.actual(as_literal(urljoin(url, response.headers["location"])))
                    url, shown = expand_url(location), conceal(location, written)
                    _drain_body(response)
                    continue
                if _is_retryable(response.status_code):
                    raise TransientError(
                        describe_status(response), pause=_retry_after(response.headers.get("retry-after", ""))
                    )
                result = consume(response)
                _drain_body(response)
                return result
        raise FatalError(f"more than {_MAX_REDIRECTS} redirects")

    @contextmanager
    def _request(self, url: str, headers: Mapping[str, str], *, redirected: bool) -> Iterator[httpx.Response]:
        """Send one request, and again after a 401 if the keyring has credentials.

        As with pip, the keyring is asked only once a server has wanted them.
        """
        auth = self.credentials.header_for(url, redirected=redirected)
        bare = without_userinfo(url)
        stream = partial(self._connections.client_for(bare).stream, "GET", bare)
        with stream(headers={**headers, **auth}) as response:
            if response.status_code != 401 or not self._keyring_has_credentials(url):
                yield response
                return
        auth = self.credentials.header_for(url, redirected=redirected)
        with stream(headers={**headers, **auth}) as response:
            yield response

    def _keyring_has_credentials(self, url: str) -> bool:
        try:
            return self.credentials.learn_from_keyring(url, partial(ask_keyring, self._config))
        except KeyringError as error:
            raise FatalError(f"HTTP 401 Unauthorized, and the keyring failed with {error}") from None

    def _classify(self, error: Exception) -> _FailedAttempt:
        """Decide how many retries an error deserves, and how to describe it."""
        import httpx

        if isinstance(error, TransientError):
            return _FailedAttempt(str(error), self.retries, error.pause, error.progressed)
        malformed_request = (ValueError, httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError)
        if isinstance(error, (FatalError, *malformed_request)):
            return _FailedAttempt(str(error), retries=0)
        bad_certificate = is_certificate_failure(error)
        hint = "for a private CA, set pip's `cert` or SSL_CERT_FILE" if bad_certificate else ""
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            # A node with no network should say so in a second, and a certificate does not get better.
            retries = 0 if bad_certificate else min(self.retries, _RETRIES_WHEN_UNREACHABLE)
            return _FailedAttempt(describe_http_error(error), retries, unreachable=True, hint=hint)
        return _FailedAttempt(describe_http_error(error), self.retries, hint=hint)

    def _give_up(self, url: str, host: str, failure: _FailedAttempt, failures: int) -> NetworkError:
        logger.debug("giving up on %s", Redacted(url))
        if failure.unreachable:
            self._unreachable[host] = failure
        elif failure.retries and failures > 1:
            failure = failure._replace(cause=f"{failure.cause} (tried {failures} times)")
        return self._error(url, failure)

    def _error(self, url: str, failure: _FailedAttempt) -> NetworkError:
        cause = failure.cause
        actual = self.mirrors.actual(url)
        if actual != url:
            cause += f" (through the mirror {actual})"
        unset = unset_variables(actual)
        hint = f"set {unset[0]}, which the URL names" if unset else failure.hint
        return NetworkError(without_secrets(url), without_secrets(cause), hint=hint)


class TransientError(Exception):
    """A failure that a retry may fix. One that `progressed` does not use up a retry."""

    def __init__(self, cause: str, *, pause: float = 0.0, progressed: bool = False) -> None:
        super().__init__(cause)
        self.pause = pause
        self.progressed = progressed


class FatalError(Exception):
    """A failure that no retry will fix."""


class _FailedAttempt(NamedTuple):
    """Why an attempt failed, and what follows from that."""

    cause: str
    retries: int
    """How many retries a failure of this kind deserves."""
    pause: float = 0.0
    """The seconds that the server asked us to wait."""
    progressed: bool = False
    unreachable: bool = False
    """Whether it is the host that failed, so that its other URLs would too."""
    hint: str = ""


def describe_http_error(error: Exception) -> str:
    """Put one of httpx's errors into words. Its timeouts have none of their own."""
    import httpx

    if isinstance(error, httpx.ConnectTimeout):
        return "timed out while connecting"
    if isinstance(error, httpx.TimeoutException):
        return "timed out: the server stalled"
    if isinstance(error, httpx.ConnectError):
        return f"cannot connect: {error}"
    return str(error) or type(error).__name__


def _host_of(url: str) -> str:
    """Return the URL's host with its port. A malformed URL is left for the request to report."""
    return re.split(r"[/?#]", without_userinfo(url).partition("://")[2])[0]


def _drain_body(response: httpx.Response) -> None:
    """Read a short, unwanted body to its end, so that the connection can be reused.

    httpx hangs up otherwise, even after the empty body of a 304, and a new handshake is slow.
    """
    import httpx

    length = 0 if response.status_code == 304 else content_length(response)
    if not response.is_success and not response.is_closed and length is not None and length <= _SHORT_BODY:
        with suppress(httpx.HTTPError, httpx.StreamError):
            for _ in response.iter_raw():
                pass


def _is_retryable(status: int) -> bool:
    """Whether the status is a timeout, a rate limit or a server's error other than 501, which refuses a range."""
    return status in (408, 429) or (status >= 500 and status != 501)


def _pause_after(failure: _FailedAttempt, failures: int) -> float:
    backoff = _FIRST_PAUSE * 2.0 ** (failures - 1) if failures else 0.0
    return min(_MAX_PAUSE, max(failure.pause, backoff))


def _retry_after(value: str) -> float:
    """Return the seconds to wait for a Retry-After header, which gives either seconds or a date."""
    if value.strip().isdecimal():
        return float(value)
    from email.utils import mktime_tz, parsedate_tz

    moment = parsedate_tz(value)
    return mktime_tz(moment) - time.time() if moment else 0.0


# Reading a response


def describe_status(response: httpx.Response) -> str:
    """Describe a response's status for an error message."""
    advice = "; give a login in the URL, in netrc or in a keyring" if response.status_code == 401 else ""
    return f"HTTP {response.status_code} {response.reason_phrase}".rstrip() + advice


class ContentRange(NamedTuple):
    """Where a partial body starts, and the size of the whole file if the server gives it."""

    start: int
    file_size: int | None


def content_range(response: httpx.Response) -> ContentRange | None:
    """Return which part of a file the body is, or None if it is not a part."""
    span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("content-range", ""))
    if response.status_code != 206 or span is None:
        return None
    return ContentRange(int(span[1]), None if span[2] == "*" else int(span[2]))


def content_length(response: httpx.Response) -> int | None:
    length = response.headers.get("content-length", "")
    return int(length) if length.isdecimal() else None


def validator_of(response: httpx.Response) -> str | None:
    """Return the strong ETag, or else the date. A weak ETag, which starts with W/, cannot be used with ranges."""
    etag: str = response.headers.get("etag", "")
    return etag if etag.startswith('"') else response.headers.get("last-modified")


def unless_current(validator: str | None) -> dict[str, str]:
    """Return the header that asks for a 304 if the file still has this validator."""
    if not validator:
        return {}
    return {"If-None-Match" if validator.endswith('"') else "If-Modified-Since": validator}


def has_known_end(response: httpx.Response) -> bool:
    """Whether a body that was cut short would be noticed. If not, a dropped connection looks like its end."""
    return "content-length" in response.headers or "chunked" in response.headers.get("transfer-encoding", "")


def read_body(response: httpx.Response) -> bytes:
    """Return the decoded body of a page or a metadata file, which must be within the size limit."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > SIZE_LIMIT:
            raise FatalError("is larger than the limit of 64 MiB")
    return bytes(body)


# Mirrors


class Mirrors:
    """The `--mirror PREFIX=URL` pairs. A URL is fetched from its mirror, and recorded as the original."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.pairs = _longest_first((prefix.rstrip("/"), mirror.rstrip("/")) for prefix, mirror in pairs)
        self._backwards = _longest_first((mirror, prefix) for prefix, mirror in self.pairs)

    def actual(self, url: str) -> str:
        """Return the URL to fetch: the mirror's if there is one, else the URL itself."""
        return _swap_prefix(url, self.pairs) or url

    def original(self, url: str) -> str | None:
        """Return the URL that a URL on a mirror stands for, or None if it is on no mirror."""
        return _swap_prefix(url, self._backwards)


def _longest_first(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Sort the pairs so that the most specific prefix wins."""
    return sorted(pairs, key=lambda pair: -len(pair[0]))


def _swap_prefix(url: str, pairs: Iterable[tuple[str, str]]) -> str | None:
    for old, new in pairs:
        if not url.startswith(old):
            continue
        rest = url[len(old) :]
        # A prefix may end inside a path's segment, but not inside a host's name.
        has_path = old.count("/") > 2
        if has_path or rest[:1] in ("", "/"):
            return new + rest
    return None
