"""Logins from the user's keyring, which is asked as pip's `keyring-provider` says."""

from __future__ import annotations

import json
import logging
import os
import shutil
import subprocess
import sysconfig
from importlib import import_module
from importlib.util import find_spec

from rocmpin.errors import UsageError
from rocmpin.index.credentials import Login
from rocmpin.index.pipconfig import PipConfig

logger = logging.getLogger(__name__)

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
    folders = [folder for folder in os.get_exec_path() if os.path.realpath(folder) != own]
    return shutil.which("keyring", path=os.pathsep.join(folders))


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
