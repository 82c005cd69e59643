"""Authentication: logins from URLs, netrc and the keyring, kept apart so that they reach no output, lock or cache."""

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
    without_login,
)

logger = logging.getLogger(__name__)

# Logins, kept apart from URLs so that they cannot reach output, locks or the cache.


_DEFAULT_PORTS = {"http": 80, "https": 443}


class Login(NamedTuple):
    user: str
    password: str | None
    """None if the URL gives only a name, or a token in its place."""


class _Site(NamedTuple):
    scheme: str
    host: str | None
    port: int | None


class _ParsedUrl(NamedTuple):
    """A URL as it is requested, taken apart."""

    site: _Site
    directories: list[str]
    login: Login | None
    url: str
    """Without the login."""

    @classmethod
    def parse(cls, url: str) -> _ParsedUrl:
        """Raises `ValueError`, which does not quote it: a password with an unescaped character is the usual cause."""
        try:
            parts = urlsplit(url)
            site = _Site(parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme))
        except ValueError:
            raise ValueError("a URL is malformed") from None
        login = None
        if parts.username is not None:
            login = Login(unquote(parts.username), parts.password and unquote(parts.password))
        return cls(site, parts.path.strip("/").split("/"), login, without_login(url))

    def closeness(self, other: _ParsedUrl) -> tuple[int, int]:
        """Greater for one that shares more of the path, and then for one that strays less from it."""
        shared = 0
        for ours, theirs in zip(self.directories, other.directories, strict=False):
            if ours != theirs:
                break
            shared += 1
        return shared, shared - len(other.directories)


class Credentials:
    """One host may serve several indexes, each with its own login. A request gets that of the closest."""

    def __init__(self) -> None:
        self._known: dict[_Site, dict[str, _ParsedUrl]] = {}
        self._from_keyring: dict[str, Login | None] = {}
        self._keyring_lock = threading.Lock()

    def take_from(self, url: str, *, is_index: bool = False) -> str:
        """Remember the URL and its login, and return the URL without that, and with variables for tokens."""
        try:
            parsed = _ParsedUrl.parse(expand_url(url))
        except ValueError as error:
            unset = unset_variables(url)
            hint = f"set {unset[0]}, which it names" if unset else "percent-encode any / ? # in a password"
            raise UsageError(str(error), hint=hint) from None
        known = self._known.setdefault(parsed.site, {})
        if parsed.login or (parsed.url not in known and not parse_filename(filename_of(parsed.url))):
            known[parsed.url] = parsed
        return with_variables(without_credentials(url), is_index=is_index)

    def header_for(self, url: str, *, redirected: bool) -> dict[str, str]:
        """`url` has its variables expanded, and may hold a login."""
        import base64

        login = self._login_for(_ParsedUrl.parse(url), redirected)
        if login is None:
            return {}
        token = base64.b64encode(os.fsencode(f"{login.user}:{login.password or ''}")).decode()
        return {"Authorization": f"Basic {token}"}

    def learn_from_keyring(self, url: str, ask: Callable[[str, str | None], Login | None]) -> bool:
        """After a 401, ask for the index's login and then the host's, once each. True if there is one to try."""
        parsed = _ParsedUrl.parse(url)
        stated = self._stated_login(parsed)
        if stated and stated.password is not None:
            return False
        with self._keyring_lock:  # so that a keyring which prompts does it once
            for service in self._services(parsed):
                if service not in self._from_keyring:
                    self._from_keyring[service] = ask(service, stated.user if stated else None)
                if self._from_keyring[service]:
                    return True
        return False

    def _closest_first(self, parsed: _ParsedUrl) -> list[_ParsedUrl]:
        on_its_site = list(self._known.get(parsed.site, {}).values())
        return sorted(on_its_site, key=parsed.closeness, reverse=True)

    def _services(self, parsed: _ParsedUrl) -> list[str]:
        """The names that pip looks a login up by."""
        indexes = [index.url.rstrip("/") + "/" for index in self._closest_first(parsed)[:1]]
        return [*indexes, urlsplit(parsed.url).netloc]

    def _stated_login(self, parsed: _ParsedUrl) -> Login | None:
        for candidate in (parsed, *self._closest_first(parsed)):
            if candidate.login:
                return candidate.login
        return None

    def _login_for(self, parsed: _ParsedUrl, redirected: bool) -> Login | None:
        stated = self._stated_login(parsed)
        if stated and stated.password is not None:
            return stated
        if self._from_keyring:
            for service in self._services(parsed):
                if login := self._from_keyring.get(service):
                    return login
        if parsed.site.host in self._netrc:
            return self._netrc[parsed.site.host]
        if stated or redirected:
            return stated  # netrc's default is for hosts that the user chose, not for one that a server chose
        return self._netrc.get("default")

    @cached_property
    def _netrc(self) -> dict[str, Login]:
        import netrc

        try:
            hosts = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
        except (OSError, netrc.NetrcParseError, UnicodeDecodeError):
            return {}
        logins = {}
        for host, (user, account, password) in hosts.items():
            logins[host] = Login(user or account or "", password or "")
        return logins


# Logins from the user's keyring, which is asked as pip's `keyring-provider` says.


_PROVIDERS = ("auto", "import", "subprocess", "disabled")


class KeyringFailed(Exception):
    """The message is the kind of failure alone: a backend's own words may quote a secret."""


def ask_keyring(config: PipConfig, service: str, user: str | None) -> Login | None:
    provider = config.text("keyring-provider") or "auto"
    if provider not in _PROVIDERS:
        raise UsageError(f"pip's setting keyring-provider is {provider!r}", hint=f"use one of {', '.join(_PROVIDERS)}")
    if provider == "auto" and config.flag("no-input"):
        return None  # a keyring may ask to be unlocked
    try:
        if provider in ("auto", "import") and find_spec("keyring"):
            return _from_library(service, user)
        if provider in ("auto", "subprocess") and (program := _find_program()):
            return _from_program(program, service, user)
    except Exception as error:  # a backend is anyone's code
        raise KeyringFailed(type(error).__name__) from None
    return None


def _from_library(service: str, user: str | None) -> Login | None:
    """It is no dependency of ours: whoever uses one installs it with its backend."""
    logger.debug("asking the keyring library for a login")
    found = import_module("keyring").get_credential(service, user)
    return Login(found.username, found.password) if found else None


def _find_program() -> str | None:
    """Not the one beside this Python, which is the library again."""
    own = os.path.realpath(sysconfig.get_path("scripts"))
    directories = [directory for directory in os.get_exec_path() if os.path.realpath(directory) != own]
    return shutil.which("keyring", path=os.pathsep.join(directories))


def _from_program(program: str, service: str, user: str | None) -> Login | None:
    logger.debug("asking %s for a login", program)
    command = [program, "--mode=creds", "--output=json", "get", service]
    if user:
        command.append(user)
    env = {**os.environ, "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env)
    if done.returncode:
        return None
    found = json.loads(done.stdout)
    return Login(found["username"], found["password"])
