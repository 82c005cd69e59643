"""HTTP clients that use the proxy and trust the certificates that pip would."""

from __future__ import annotations

import ipaddress
import os
import threading
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

from rocmpin import __version__
from rocmpin.errors import UsageError
from rocmpin.network.pipconfig import PipConfig
from rocmpin.urls import without_secrets

if TYPE_CHECKING:
    import ssl

    import httpx


# OpenSSL's codes for a server that wants a client certificate, or rejects the one that it got.
_CERTIFICATE_ALERTS = {
    "SSLV3_ALERT_BAD_CERTIFICATE",
    "SSLV3_ALERT_CERTIFICATE_EXPIRED",
    "SSLV3_ALERT_CERTIFICATE_REVOKED",
    "SSLV3_ALERT_CERTIFICATE_UNKNOWN",
    "SSLV3_ALERT_UNSUPPORTED_CERTIFICATE",
    "TLSV13_ALERT_CERTIFICATE_REQUIRED",
}


class Connections:
    """A pool of HTTP clients: one for each proxy, with and without certificate checks, made when first needed."""

    def __init__(self, config: PipConfig, timeout: float) -> None:
        self._config = config
        self._timeout = timeout
        self._clients: dict[tuple[bool, str | None], httpx.Client] = {}
        self._lock = threading.Lock()

    def client_for(self, url: str) -> httpx.Client:
        parts = urlsplit(url)
        trusted = {host.lower() for host in self._config.words("trusted-host")}
        names = (parts.hostname, f"[{parts.hostname}]", parts.netloc.lower(), f"{parts.hostname}:{parts.port or 443}")
        verify = parts.scheme == "https" and trusted.isdisjoint(names)
        with self._lock:
            key = (verify, self._proxies.for_url(parts))
            if key not in self._clients:
                self._clients[key] = self._new_client(*key)
            return self._clients[key]

    @cached_property
    def _proxies(self) -> Proxies:
        return Proxies(self._config)

    def close(self) -> None:
        with self._lock:
            for client in self._clients.values():
                client.close()

    def _new_client(self, verify: bool, proxy: str | None) -> httpx.Client:
        import httpx

        try:
            return httpx.Client(
                verify=_tls_context(self._config, verify),
                proxy=proxy,
                trust_env=False,
                timeout=httpx.Timeout(self._timeout, pool=None),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
                headers={"User-Agent": f"rocmpin/{__version__}"},
            )
        except (ValueError, httpx.InvalidURL):
            # httpx's words may quote a part of the password.
            hint = "write it as http://, https://, socks5:// or socks5h://HOST:PORT, with any password percent-encoded"
            raise UsageError(without_secrets(f"the proxy {proxy} cannot be used"), hint=hint) from None


def is_certificate_failure(error: BaseException) -> bool:
    """Whether either side refused the other's certificate. httpx keeps that only in the chain of causes."""
    import ssl

    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return True
        if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None) in _CERTIFICATE_ALERTS:
            return True
        cause = cause.__cause__ or cause.__context__
    return False


def _tls_context(config: PipConfig, verify: bool) -> ssl.SSLContext:
    import ssl

    from rocmpin.network.tls import BatchingSocket

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.sslsocket_class = BatchingSocket
    if client_certificate := config.text("client-cert"):
        try:
            context.load_cert_chain(os.path.expanduser(client_certificate))
        except OSError as error:
            raise _certificate_error(client_certificate, error) from None
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    for store in _trust_stores(config):
        try:
            if os.path.isdir(store):
                context.load_verify_locations(capath=store)
            else:
                context.load_verify_locations(cafile=store)
        except OSError as error:
            raise _certificate_error(store, error) from None
    return context


def _trust_stores(config: PipConfig) -> set[str]:
    """Return the CA stores that pip trusts: the system's, certifi's, and the bundles that its settings name."""
    import ssl

    import certifi

    system = ssl.get_default_verify_paths()
    stores = [config.text("cert"), os.environ.get("REQUESTS_CA_BUNDLE"), os.environ.get("CURL_CA_BUNDLE")]
    stores += [system.cafile, system.capath, certifi.where()]
    # Each bundle takes tens of milliseconds to load, and they are often one file.
    return {os.path.realpath(os.path.expanduser(store)) for store in stores if store}


def _certificate_error(path: str, error: OSError) -> UsageError:
    return UsageError(f"{path}: the certificate cannot be loaded: {error.strerror or error}")


# Proxies


class Proxies:
    """Chooses the proxy for a request.

    httpx's own choice takes no networks in `no_proxy`, and fails on some entries.
    """

    def __init__(self, config: PipConfig) -> None:
        from urllib.request import getproxies  # it loads ssl and email, which a warm run has no use for

        self._configured = config.text("proxy")
        self._by_scheme = {} if config.flag("no-proxy-env") else getproxies()
        self._no_proxy = self._by_scheme.get("no", "").lower().replace(",", " ").split()

    def for_url(self, url: SplitResult) -> str | None:
        """Return the proxy for a URL, if any.

        As with pip, the `proxy` setting applies to every host, whatever `no_proxy` says.
        """
        if self._configured:
            return _with_scheme(self._configured)
        proxy = self._by_scheme.get(url.scheme) or self._by_scheme.get("all")
        if not proxy or any(_matches_no_proxy(entry, url) for entry in self._no_proxy):
            return None
        return _with_scheme(proxy)


def _with_scheme(proxy: str) -> str:
    if proxy.startswith("socks://"):  # as desktop settings write it
        return proxy.replace("socks", "socks5", 1)
    return proxy if "://" in proxy else f"http://{proxy}"


def _matches_no_proxy(entry: str, url: SplitResult) -> bool:
    """Whether an entry of `no_proxy` matches the URL.

    An entry is `*`, an IP address, a network, or a domain with all below it; a host may have a port.
    """
    host = url.hostname or ""
    if entry == "*" or _is_in_network(host, entry):
        return True
    domain = entry.lstrip("*.")
    return any(name == domain or name.endswith(f".{domain}") for name in (host, url.netloc.lower()))


def _is_in_network(host: str, entry: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
