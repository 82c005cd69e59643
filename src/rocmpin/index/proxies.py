"""Which proxy a request goes through. httpx's own choice takes no networks in `no_proxy`, and fails on some entries."""

from __future__ import annotations

import ipaddress
from urllib.parse import SplitResult
from urllib.request import getproxies

from rocmpin.index.pipconfig import PipConfig


class Proxies:
    def __init__(self, config: PipConfig) -> None:
        self._configured = config.text("proxy")
        self._by_scheme = {} if config.flag("no-proxy-env") else getproxies()
        self._exempt = self._by_scheme.get("no", "").lower().replace(",", " ").split()

    def for_address(self, address: SplitResult) -> str | None:
        """As with pip, its own `proxy` setting holds for every host, whatever `no_proxy` says."""
        if self._configured:
            return _with_scheme(self._configured)
        proxy = self._by_scheme.get(address.scheme) or self._by_scheme.get("all")
        if not proxy or any(_covers(entry, address) for entry in self._exempt):
            return None
        return _with_scheme(proxy)


def _with_scheme(proxy: str) -> str:
    if proxy.startswith("socks://"):  # as desktop settings write it
        return proxy.replace("socks", "socks5", 1)
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, address: SplitResult) -> bool:
    """An entry is `*`, an IP address, a network, or a domain with all below it; a host may have a port."""
    host = address.hostname or ""
    if entry == "*" or _is_in_network(host, entry):
        return True
    domain = entry.lstrip("*.")
    return any(name == domain or name.endswith(f".{domain}") for name in (host, address.netloc.lower()))


def _is_in_network(host: str, entry: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
