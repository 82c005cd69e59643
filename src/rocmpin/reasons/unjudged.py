"""A file has something that an audit cannot judge."""

from __future__ import annotations

from typing import NamedTuple


class NamesNoPackage(NamedTuple):
    address: str
    looks_like: str | None

    def describe(self, subject: str) -> str:
        hint = f"; it may be {self.looks_like}" if self.looks_like else ""
        return f"{self.address} does not say which package it holds, so it was not judged{hint}"


class ForWindows(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject}: built for Windows, and rocmpin does not judge Windows"
