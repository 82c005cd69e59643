"""Addresses as the debug log shows them. People attach that log to public bug reports."""

from __future__ import annotations

import os
import re

from rocmpin.addresses import without_credentials

_MASK = "****"
# Not compiled here: every run imports this module, and few write the log.
_ADDRESS = r"(?P<site>[^/]*//[^/?#]*)?(?P<path>[^?#]*)(?P<query>\?)?"
_LIKE_A_TOKEN = r"[A-Za-z0-9]{16,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SECRET_VARIABLE = r"(?i)TOKEN|SECRET|PASS|KEY|AUTH|CREDENTIAL"
_SHORTEST_SECRET = 6


class Redacted:
    """An address with no login, no query and no token in its path. The work is done only if the line is written."""

    def __init__(self, url: str) -> None:
        self._url = url

    def __str__(self) -> str:
        parts = re.match(_ADDRESS, without_credentials(self._url))
        assert parts  # every part of the pattern is optional
        query = f"?{_MASK}" if parts["query"] else ""
        return (parts["site"] or "") + _without_tokens(parts["path"]) + query


def _without_tokens(path: str) -> str:
    """Some private indexes take their token in the path, where only its shape or its variable gives it away."""
    for name, value in os.environ.items():
        if re.search(_SECRET_VARIABLE, name) and len(value) >= _SHORTEST_SECRET:
            path = path.replace(value, _MASK)
    return re.sub(_LIKE_A_TOKEN, _MASK, path)
