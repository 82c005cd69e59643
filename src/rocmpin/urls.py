"""URLs and file names: what they say by themselves, the variables in them, and how to show them without secrets."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.version import Version

from rocmpin.errors import UsageError
from rocmpin.model import normalize

# What can be read from a URL or a file name without asking anyone.


SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz", ".tar")
# Up to the last @ before the path. The second form is a password with spaces in it, which pip accepts.
_USERINFO = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:@]+:[^/\n@]{0,200}(?<! ))@")
_VARIABLE_LOGIN = re.compile(r"(?:[^:@]*:)?(?:\$\{[A-Z0-9_]+\})+:?@")
# What follows is for mistyped URLs, so it is not compiled until there is an @ to look at.
_HOST = r"(?=[\w\[$])(?!sha256:)"
_MISTYPED_LOGINS = (
    # A password with a slash in it, as against a port and a path.
    rf"(?<=://)[^/\s:@\[]+:(?!(?:\d+|\$\{{\w+\}})[/@])\S{{1,4096}}@{_HOST}",
    r"(?<=://)(?!localhost:)[\w%+-]+:\d+/\S{0,4096}@(?=[\w-]+\.[\w.-]+[:/])",
    # No scheme, or a broken one.
    rf"(?<![^\s'\"=(])(?!file:)[\w.%+@/-]{{1,200}}:(?!//|\$\{{)[^\s\"]{{1,4096}}@{_HOST}",
)
_SECRET_QUERY = re.compile(
    r"([?&](?=[\w.-]*?(?:token|key|secret|sig|password|credential|auth|jwt))[\w.-]*=)"
    r"(?!\$\{\w+\}(?![\w%]))([^&#\s'\"]+)",
    re.I,
)
_SIMPLE_INDEX = r"https?://[^\s'\"]*/simple\b"
_SECRET_VARIABLE = r"[A-Z0-9_]*(TOKEN|SECRET|PASSWORD)[A-Z0-9_]*"
_SHORTEST_TOKEN = 8
_known_tokens: dict[str, str] = {}
"""The variable for each token that has been found in a path. It is a secret wherever else it turns up."""
_LONGEST_FILENAME = 255
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|file:")
_SHA256_FRAGMENT = re.compile(r"[#&]sha256=([0-9a-fA-F]{64})")
_PROJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


class MissingScheme(UsageError):
    """What would be taken for a path is a URL with a password, which must not be shown as a path would be."""


def without_login(url: str) -> str:
    """Drop the user and password, whatever they are."""
    return _USERINFO.sub("", url)


def without_credentials(text: str) -> str:
    """Drop the user and password from every URL in the text, unless they hold no secret.

    A token that `with_variables` has found in a path is replaced by its variable.
    """
    for token, variable in list(_known_tokens.items()):
        text = text.replace(f"/{token}", f"/{variable}")
    return _USERINFO.sub(lambda login: login[0] if _is_public(login) else "", text)


def _is_public(login: re.Match[str]) -> bool:
    """A variable stands for the secret, or it is an ssh user, such as `git@`, which is needed and opens nothing."""
    is_ssh_user = login.string.endswith("ssh://", 0, login.start()) and ":" not in login[0]
    return is_ssh_user or _VARIABLE_LOGIN.fullmatch(login[0]) is not None


def without_secrets(text: str) -> str:
    """As `without_credentials`, for mistyped URLs and all tokens too: for what is shown, not fetched."""
    text = without_credentials(_without_mistyped_logins(text) if "@" in text else text)
    if "/simple" in text:
        text = re.sub(_SIMPLE_INDEX, lambda index: _masked(index[0]), text)
    return _SECRET_QUERY.sub(r"\1****", text)


def _masked(index: str) -> str:
    for token in _tokens_in_path(index, is_index=True):
        index = index.replace(f"/{token}", "/****")
    return index


def with_variables(url: str, *, is_index: bool = False) -> str:
    """The URL as a lock or the cache may hold it: with a variable in the place of each token that is written out.

    The variable is named after the host, and expands to the token for the rest of the run.
    """
    expanded = without_login(expand(url))  # one variable may hold a whole URL, whose token a link then repeats
    if not expanded.startswith(("http://", "https://", "git+http")):
        return url
    host = re.split(r"[:/?#]", expanded.partition("://")[2])[0]
    for token in _tokens_in_path(expanded, is_index=is_index):
        own = [name for name in VARIABLE.findall(url) if expand(f"${{{name}}}") == token]
        if not own:
            names = *_secret_variables_with(token), *_variable_names(host, "token", expanded.replace(token, ""))
            _known_tokens[token] = stand_in(token, *names)

    def for_parameter(found: re.Match[str]) -> str:
        return found[1] + stand_in(found[2], *_variable_names(host, found[1], url.partition("?")[0]))

    return _SECRET_QUERY.sub(for_parameter, without_credentials(url))


def _variable_names(host: str, role: str, place: str) -> tuple[str, str]:
    """Such as PACKAGES_EXAMPLE_TOKEN. The second tells apart several secrets on one host."""
    name = "_".join(re.findall(r"[A-Z0-9]+", f"{host} {role}".upper()))
    name = f"HOST_{name}" if name[0].isdigit() else name  # or a shell could not set it
    return name, f"{name}_{zlib.crc32(os.fsencode(place)):08X}"


def _tokens_in_path(url: str, *, is_index: bool) -> Iterator[str]:
    """Some private indexes take a token in the path. A file's path is full of hashes, so there no shape counts."""
    parts = re.split(r"[?#]", without_login(url))[0].split("/")[2:]
    for before, part in pairwise(parts):
        if len(part) < _SHORTEST_TOKEN or "${" in part or parse_filename(unquote(part)):
            continue
        has_its_shape = is_index and (before in ("t", "token") or _looks_like_a_token(unquote(part)))
        if has_its_shape or _secret_variables_with(part):
            yield part


def _secret_variables_with(value: str) -> list[str]:
    """A short value, or one of letters alone, may be an ordinary word that is in a path by chance."""
    if len(value) < 20 and (len(value) < 12 or value.isalpha()):
        return []
    return sorted(name for name in os.environ if re.fullmatch(_SECRET_VARIABLE, name) and os.environ[name] == value)


def _looks_like_a_token(part: str) -> bool:
    """As against the name of a team or a build, such as `ml-platform`, `gfx110X-dgpu` or `manylinux2014`."""
    for word in re.findall(r"[A-Za-z0-9]+", part):
        is_a_name = re.fullmatch(r"([A-Z]?[a-z]+){1,3}\d{0,4}|\d+", word)
        is_jumbled = len(re.findall(r"\d+|\D+", word)) > 3
        if is_jumbled or len(word) >= 20 or (len(word) >= 12 and not is_a_name):
            return True
        if re.fullmatch(r"(?i)\w*(token|secret)\d*|secret\d\w*", word):
            return True
    return False


def _without_mistyped_logins(text: str) -> str:
    for pattern in _MISTYPED_LOGINS:
        text = re.sub(pattern, "", text)
    return text


def is_url(text: str) -> bool:
    """A variable may hold the whole of a URL, or its start."""
    return _SCHEME.match(expand(text) if VARIABLE.match(text) else text) is not None


def as_url(text: str, base: Path | None = None) -> str:
    """A URL as it is, or a path as a `file:` URL."""
    if is_url(text):
        return text if text.isprintable() else "".join(map(_quote_if_unprintable, text))
    path = (base or Path()) / os.path.expanduser(text)
    if "@" in text and (shown := _without_mistyped_logins(text)) != text and not os.path.exists(path):
        raise MissingScheme(f"the URL {shown} has no scheme", hint="start it with https://")
    return Path(os.path.realpath(path)).as_uri()


def _quote_if_unprintable(character: str) -> str:
    if character.isprintable():
        return character
    is_undecoded_byte = "\udc80" <= character <= "\udcff"
    return quote(character, errors="surrogateescape" if is_undecoded_byte else "replace")


def local_path(url: str) -> Path | None:
    """The path of a `file:` URL, or None for any other."""
    if not url.startswith("file:"):
        return None
    return Path(unquote(re.sub(r"^file:(//(localhost)?)?", "", url.partition("#")[0]), errors="surrogateescape"))


def split_hash(url: str) -> tuple[str, str | None]:
    """The URL without its fragment, and the SHA-256 that the fragment gave."""
    found = _SHA256_FRAGMENT.search(url)
    return url.partition("#")[0], found[1].lower() if found else None


def filename_of(url: str) -> str:
    """A distribution's name and version are no secret, so variables are expanded where they spell those."""
    if "${" in url and parse_filename(expanded := _last_part(expand(url))):
        return expanded
    return _last_part(url)


def _last_part(url: str) -> str:
    path = url.partition("#")[0].partition("?")[0]
    return unquote(path).rstrip("/").rpartition("/")[2]


def parse_filename(filename: str) -> tuple[str, Version] | None:
    """The project and version that a wheel's or an sdist's name gives."""
    if "/" in filename or len(filename) > _LONGEST_FILENAME or not filename.isprintable():
        return None
    if filename.endswith(".whl"):
        parts = filename.split("-")
        if len(parts) not in (5, 6):  # name, version, perhaps a build number, and three tags
            return None
        return _parse_release(parts[0], parts[1])
    for suffix in SDIST_SUFFIXES:
        if filename.endswith(suffix):
            name, _, version = filename.removesuffix(suffix).rpartition("-")
            return _parse_release(name, version)
    return None


@lru_cache(maxsize=8192)
def _parse_release(name: str, version: str) -> tuple[str, Version] | None:
    """Remembered, as a release has many files; one object for them all also makes sorting them quick."""
    if not _PROJECT.fullmatch(name):
        return None
    try:
        return normalize(name), Version(version)
    except ValueError:
        return None


# `${NAME}` in a URL. It usually stands for a token, so only a request ever sees its value.


VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_USER_NAME = re.compile(r"(?<=://)[^/:@]*:(?=[^/]+@)")

_stand_ins: dict[str, str] = {}
"""The variables that rocmpin has put in the place of secrets that were written out, with their values.

They are kept out of the environment, where every build and git hook would see them.
"""


def stand_in(secret: str, *names: str) -> str:
    """A variable that expands to the secret from now on. It has the first of the names that is free, or the last."""
    name = next((name for name in names if _value_of(name) in ("", secret)), names[-1])
    _stand_ins[name] = secret
    return f"${{{name}}}"


def stand_ins_in(text: str) -> list[str]:
    """The variables that rocmpin put in the text, and that whoever else reads it will have to set."""
    return [name for name in dict.fromkeys(VARIABLE.findall(text)) if name in _stand_ins]


def _value_of(name: str) -> str:
    return _stand_ins.get(name) or os.environ.get(name, "")


def expand(text: str) -> str:
    """Fill in the variables from the environment. As with pip, one that is unset or empty stays as it is."""
    if "${" not in text:
        return text
    return VARIABLE.sub(lambda found: _value_of(found[1]) or found[0], text)


def expand_url(url: str) -> str:
    """As `expand`. A project's name may have been added to a variable whose value ends with a slash already."""
    first = VARIABLE.match(url)
    if first and expand(first[0]).endswith("/"):
        url = first[0] + url[first.end() :].removeprefix("/")
    return expand(url)


def unset_variables(text: str) -> list[str]:
    return [name for name in dict.fromkeys(VARIABLE.findall(text)) if not _value_of(name)]


def as_literal(url: str) -> str:
    """The same URL to a server, with nothing in it that rocmpin, pip or uv would expand."""
    return url.replace("${", "$%7B")


def conceal(text: str, url: str) -> str:
    """Put the URL's variables back wherever the text has their values."""
    names = {_value_of(name): name for name in _secret_names(url) if _value_of(name)}
    if not names:
        return text
    values = sorted(names, key=len, reverse=True)
    # One pass, so that a value is not found inside a variable that was just put back.
    pattern = "|".join([*(f"({_pattern_of(value)})" for value in values), r"\$\{\w+\}"])

    def variable_for(found: re.Match[str]) -> str:
        return f"${{{names[values[found.lastindex - 1]]}}}" if found.lastindex else found[0]

    return re.sub(pattern, variable_for, text)


def _secret_names(url: str) -> list[str]:
    """The name beside a password is no secret, and may well be a directory's name too."""
    return VARIABLE.findall(_USER_NAME.sub("", url))


def _pattern_of(value: str) -> str:
    """A server may percent-encode a value. A short one turns up by chance, so it counts only as a whole part."""
    pattern = "".join(map(_pattern_of_character, value))
    return pattern if len(value) >= _SHORTEST_TOKEN else rf"(?<=[/=]){pattern}(?=[/&?]|$)"


def _pattern_of_character(character: str) -> str:
    encoded = "".join(f"%{byte:02x}" for byte in os.fsencode(character))
    return f"(?:{re.escape(character)}|(?i:{encoded}))"


# URLs as the debug log shows them. People attach that log to public bug reports.


_MASK = "****"
# Not compiled here: every run imports this module, and few write the log.
_URL = r"(?P<site>[^/]*//[^/?#]*)?(?P<path>[^?#]*)(?P<query>\?)?"
_LIKE_A_TOKEN = r"[A-Za-z0-9]{16,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SECRET_NAME = r"(?i)TOKEN|SECRET|PASS|KEY|AUTH|CREDENTIAL"
_SHORTEST_SECRET = 6


class Redacted:
    """A URL with no login, no query and no token in its path. The work is done only if the line is written."""

    def __init__(self, url: str) -> None:
        self._url = url

    def __str__(self) -> str:
        parts = re.match(_URL, without_credentials(self._url))
        assert parts  # every part of the pattern is optional
        query = f"?{_MASK}" if parts["query"] else ""
        return (parts["site"] or "") + _without_tokens(parts["path"]) + query


def _without_tokens(path: str) -> str:
    """Some private indexes take their token in the path, where only its shape or its variable gives it away."""
    for name, value in os.environ.items():
        if re.search(_SECRET_NAME, name) and len(value) >= _SHORTEST_SECRET:
            path = path.replace(value, _MASK)
    return re.sub(_LIKE_A_TOKEN, _MASK, path)
