"""The expected hashes of a file, as a requirement, a lock, a URL or an index gives them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

_DIGEST_LENGTHS = {"md5": 32, "sha1": 40, "sha224": 56, "sha256": 64, "sha384": 96, "sha512": 128}
_DIGEST_LENGTHS |= {"blake2b": 128, "blake2s": 64, "sha3_224": 56, "sha3_256": 64, "sha3_384": 96, "sha3_512": 128}
_HEXADECIMAL = re.compile(r"[0-9a-fA-F]+")
_IN_FRAGMENT = re.compile(rf"(?:^|&)({'|'.join(_DIGEST_LENGTHS)})=([^&]*)")


class Hash(NamedTuple):
    """A digest in lower-case hexadecimal, with the name of its algorithm."""

    algorithm: str
    digest: str

    @classmethod
    def of(cls, algorithm: str, digest: str) -> Hash:
        """Validate and build a hash. Raises `ValueError`, since a hash that cannot be checked must not be skipped."""
        if algorithm not in _DIGEST_LENGTHS:
            raise ValueError(f"{algorithm!r} is not a hash that rocmpin can check; use sha256")
        if len(digest) != _DIGEST_LENGTHS[algorithm] or not _HEXADECIMAL.fullmatch(digest):
            raise ValueError(f"a {algorithm} hash must be {_DIGEST_LENGTHS[algorithm]} hexadecimal digits")
        return cls(algorithm, digest.lower())

    @classmethod
    def parse(cls, text: str) -> Hash:
        """Parse `sha512:...`, or a SHA-256 by itself. Raises `ValueError`."""
        algorithm, _, digest = text.rpartition(":")
        return cls.of(algorithm or "sha256", digest)

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.digest}"


def is_known_algorithm(name: str) -> bool:
    return name in _DIGEST_LENGTHS


class Hashes(NamedTuple):
    """All the expected hashes of one file, as a statement from each place that gives some.

    A file must match every statement, and matches one if it has any of its hashes, as with pip's `--hash`.
    """

    statements: tuple[frozenset[Hash], ...] = ()

    @classmethod
    def any_of(cls, hashes: Iterable[Hash]) -> Hashes:
        """Expect one of these hashes, as a line does that lists those of all a release's files."""
        statement = frozenset(hashes)
        return cls((statement,) if statement else ())

    @classmethod
    def all_of(cls, hashes: Iterable[Hash]) -> Hashes:
        """Expect every one of these hashes, which are of one file."""
        return cls(tuple(frozenset([expected]) for expected in hashes))

    @classmethod
    def in_url(cls, url: str | None) -> Hashes:
        """Expect the hashes in a URL's fragment, such as `#sha256=...`. Raises `ValueError`."""
        fragment = (url or "").partition("#")[2]
        return cls.all_of(Hash.of(*found) for found in _IN_FRAGMENT.findall(fragment)) if fragment else NO_HASHES

    def __bool__(self) -> bool:
        return bool(self.statements)

    def __and__(self, other: Hashes) -> Hashes:
        return Hashes(tuple(dict.fromkeys((*self.statements, *other.statements))))

    @property
    def sha256(self) -> str | None:
        """The file's SHA-256, where a statement leaves no choice."""
        for statement in self.statements:
            (first, *others) = statement
            if not others and first.algorithm == "sha256":
                return first.digest
        return None

    def confirmed_by(self, sha256: str | None) -> bool:
        """Whether a file with this SHA-256 matches, so that it need not be read."""
        return all(("sha256", sha256) in statement for statement in self.statements)

    def refuted_by(self, sha256: str | None) -> bool:
        """Whether a file with this SHA-256 cannot match. False if that is unknown, or another algorithm may decide."""
        return sha256 is not None and any(
            ("sha256", sha256) not in statement and all(expected.algorithm == "sha256" for expected in statement)
            for statement in self.statements
        )

    def mismatch(self, digest_by: Callable[[str], str]) -> str | None:
        """Return why a file does not match, or None if it does. `digest_by` gives its digest for an algorithm."""
        for statement in self.statements:
            names = {expected.algorithm for expected in statement}
            # SHA-256 first: it is at hand, where another means reading the file again.
            algorithms = sorted(names, key=lambda name: (name != "sha256", name))
            if not any((algorithm, digest_by(algorithm)) in statement for algorithm in algorithms):
                return f"wrong hash: {algorithms[0]} {digest_by(algorithms[0])} is not one of those given"
        return None


NO_HASHES = Hashes()
