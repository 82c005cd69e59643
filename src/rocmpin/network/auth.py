"""HTTP basic auth, with credentials from URLs, netrc and the keyring.

Credentials are kept apart from URLs, so that they reach no output, lock or cache.
"""

from __future__ import annotations

import json
import logging
import os
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from rocmpin.errors import UsageError
from rocmpin.network.pipconfig import PipConfig
from rocmpin.urls import (
    expand_url,
    filename_of,
    parse_filename,
    unset_variables,
    with_variables,
    without_credentials,
    without_userinfo,
)

logger = logging.getLogger(__name__)

_DEFAULT_PORTS = {"http": 80, "https": 443}
_KEYRING_PROVIDERS = ("auto", "import", "subprocess", "disabled")


class CredentialStore:
    """The credentials of a run, by URL.

    One host may serve several indexes, each with its own credentials, so a request gets those of the closest URL.
    """

    def __init__(self) -> None:
        self._known: dict[_Site, dict[str, _ParsedUrl]] = {}
        self._from_keyring: dict[str, _BasicAuth | None] = {}
        self._keyring_lock = threading.Lock()

    def take_from(self, url: str, *, is_index: bool = False) -> str:
        """Remember a URL and its credentials. Return the URL without them, and with variables in place of tokens."""
        try:
            parsed = _ParsedUrl.parse(expand_url(url))
        except ValueError as error:
            unset = unset_variables(url)
            hint = f"set {unset[0]}, which it names" if unset else "percent-encode any / ? # in a password"
            raise UsageError(str(error), hint=hint) from None
        known = self._known.setdefault(parsed.site, {})
        if parsed.auth or (parsed.url not in known and not parse_filename(filename_of(parsed.url))):
            known[parsed.url] = parsed
        return with_variables(without_credentials(url), is_index=is_index)

    def header_for(self, url: str, *, redirected: bool) -> dict[str, str]:
        """Return the Authorization header for a request, if any.

        `url` has its variables expanded, and may hold credentials.
        """
        import base64

        auth = self._auth_for(_ParsedUrl.parse(url), redirected)
        if auth is None:
            return {}
        token = base64.b64encode(os.fsencode(f"{auth.user}:{auth.password or ''}")).decode()
        return {"Authorization": f"Basic {token}"}

    def learn_from_keyring(self, url: str, ask: Callable[[str, str | None], _BasicAuth | None]) -> bool:
        """Ask the keyring for credentials after a 401, and return whether there are any to try.

        It is asked about the index and then about the host, once each.
        """
        parsed = _ParsedUrl.parse(url)
        from_url = self._auth_from_urls(parsed)
        if from_url and from_url.password is not None:
            return False
        with self._keyring_lock:  # so that a keyring which prompts does it once
            for service in self._keyring_services(parsed):
                if service not in self._from_keyring:
                    self._from_keyring[service] = ask(service, from_url.user if from_url else None)
                if self._from_keyring[service]:
                    return True
        return False

    def _closest_first(self, parsed: _ParsedUrl) -> list[_ParsedUrl]:
        on_its_site = list(self._known.get(parsed.site, {}).values())
        return sorted(on_its_site, key=parsed.closeness, reverse=True)

    def _keyring_services(self, parsed: _ParsedUrl) -> list[str]:
        """Return the service names under which pip would look the URL up in a keyring."""
        indexes = [index.url.rstrip("/") + "/" for index in self._closest_first(parsed)[:1]]
        return [*indexes, urlsplit(parsed.url).netloc]

    def _auth_from_urls(self, parsed: _ParsedUrl) -> _BasicAuth | None:
        """Return the credentials in the URL itself, or else those of the closest known URL that has any."""
        for candidate in (parsed, *self._closest_first(parsed)):
            if candidate.auth:
                return candidate.auth
        return None

    def _auth_for(self, parsed: _ParsedUrl, redirected: bool) -> _BasicAuth | None:
        """Choose the credentials for a request: from a URL with a password, else the keyring, else netrc."""
        from_url = self._auth_from_urls(parsed)
        if from_url and from_url.password is not None:
            return from_url
        if self._from_keyring:
            for service in self._keyring_services(parsed):
                if auth := self._from_keyring.get(service):
                    return auth
        if parsed.site.host in self._netrc:
            return self._netrc[parsed.site.host]
        if from_url or redirected:
            return from_url  # netrc's default is for hosts that the user chose, not for one that a server chose
        return self._netrc.get("default")

    @cached_property
    def _netrc(self) -> dict[str, _BasicAuth]:
        import netrc

        try:
            hosts = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
        except (OSError, netrc.NetrcParseError, UnicodeDecodeError):
            return {}
        by_host = {}
        for host, (user, account, password) in hosts.items():
            by_host[host] = _BasicAuth(user or account or "", password or "")
        return by_host


class _BasicAuth(NamedTuple):
    """A user name and its password."""

    user: str
    password: str | None
    """The password, or None if the URL gives only a user name, or a token in its place."""


class _Site(NamedTuple):
    scheme: str
    host: str | None
    port: int | None


class _ParsedUrl(NamedTuple):
    """A URL as it is requested, taken apart."""

    site: _Site
    directories: list[str]
    auth: _BasicAuth | None
    url: str
    """The URL without its credentials."""

    @classmethod
    def parse(cls, url: str) -> _ParsedUrl:
        """Split a URL, or raise `ValueError`.

        The error does not quote the URL, since a password with an unescaped character is the usual cause.
        """
        try:
            parts = urlsplit(url)
            site = _Site(parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme))
        except ValueError:
            raise ValueError("a URL is malformed") from None
        auth = None
        if parts.username is not None:
            auth = _BasicAuth(unquote(parts.username), parts.password and unquote(parts.password))
        return cls(site, parts.path.strip("/").split("/"), auth, without_userinfo(url))

    def closeness(self, other: _ParsedUrl) -> tuple[int, int]:
        """Return a sort key that is greater if `other` shares more of the path, and then if it strays less from it."""
        shared = 0
        for ours, theirs in zip(self.directories, other.directories, strict=False):
            if ours != theirs:
                break
            shared += 1
        return shared, shared - len(other.directories)


# The keyring


class KeyringError(Exception):
    """A keyring's backend raised an error. The message is only the error's type, since its text may quote a secret."""


def ask_keyring(config: PipConfig, service: str, user: str | None) -> _BasicAuth | None:
    """Look credentials up in the user's keyring, in the way that pip's `keyring-provider` says."""
    provider = config.text("keyring-provider") or "auto"
    if provider not in _KEYRING_PROVIDERS:
        raise UsageError(
            f"pip's setting keyring-provider is {provider!r}", hint=f"use one of {', '.join(_KEYRING_PROVIDERS)}"
        )
    if provider == "auto" and config.flag("no-input"):
        return None  # a keyring may ask to be unlocked
    try:
        if provider in ("auto", "import") and find_spec("keyring"):
            return _from_library(service, user)
        if provider in ("auto", "subprocess") and (program := _find_program()):
            return _from_program(program, service, user)
    except Exception as error:  # a backend is anyone's code
        raise KeyringError(type(error).__name__) from None
    return None


def _from_library(service: str, user: str | None) -> _BasicAuth | None:
    """Ask the `keyring` library. It is no dependency of ours: whoever uses it installs it with its backend."""
    logger.debug("asking the keyring library for a login")
    found = import_module("keyring").get_credential(service, user)
    return _BasicAuth(found.username, found.password) if found else None


def _find_program() -> str | None:
    """Find a `keyring` program on PATH. The one beside this Python is skipped, since it is the library again."""
    own = os.path.realpath(sysconfig.get_path("scripts"))
    directories = [directory for directory in os.get_exec_path() if os.path.realpath(directory) != own]
    return shutil.which("keyring", path=os.pathsep.join(directories))


def _from_program(program: str, service: str, user: str | None) -> _BasicAuth | None:
    logger.debug("asking %s for a login", program)
    command = [program, "--mode=creds", "--output=json", "get", service]
    if user:
        command.append(user)
    env = {**os.environ, "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env)
    if done.returncode:
        return None
    found = json.loads(done.stdout)
    return _BasicAuth(found["username"], found["password"])
