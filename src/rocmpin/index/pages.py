"""Read a project's page or a flat listing, in JSON (PEP 691, 700) or HTML (PEP 503, 592, 658, 714)."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rocmpin.addresses import SDIST_SUFFIXES, filename_of, split_hash

NEWEST_API = (1, 4)
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_DISTRIBUTION_SUFFIXES = (".whl", ".egg", ".exe", *SDIST_SUFFIXES)


class BadPage(ValueError):
    """What was served is not the whole of an index page."""


class Link(NamedTuple):
    filename: str
    url: str
    sha256: str | None = None
    requires_python: str | None = None
    yanked: str | None = None
    size: int | None = None
    uploaded: str | None = None
    metadata: str | None = None


class Page(NamedTuple):
    links: list[Link]
    """As the page writes them, and only those that could suit Linux on x86-64."""
    base: str = ""
    notices: tuple[str, ...] = ()


def could_suit(filename: str) -> bool:
    if filename.endswith(".whl"):
        return filename.endswith("any.whl") or (
            "x86_64" in filename and "linux" in filename and "musl" not in filename[-30:]
        )
    return filename.endswith(SDIST_SUFFIXES)


def parse_page(body: bytes, content_type: str, project: str | None) -> Page:
    """`project` is None for a flat listing."""
    if "json" in content_type:
        try:
            return _parse_json(json.loads(body))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            reason = error if isinstance(error, BadPage) else "the JSON page is cut short or malformed"
            raise BadPage(str(reason)) from None
    from rocmpin.index.html import read_anchors

    found = read_anchors(body.decode(errors="replace"))
    links = list(_links_of(found.anchors))
    if found.unfinished:
        raise BadPage("the HTML page is cut short")
    if not any(link.filename.endswith(_DISTRIBUTION_SUFFIXES) for link in links):
        # An index may list a project with no files, but then it says whose page it is, or says nothing.
        names_project = project in re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", re.sub(r"[-_.]+", "-", found.text.lower()))
        if (
            found.has_form
            or not body.strip()
            or not (names_project or (project and not found.text.strip() and not links))
        ):
            raise BadPage("the page lists no distributions; it may be a login or an error page")
    notices = _notices(found.meta.get("pypi:repository-version"), found.meta.get("pypi:project-status"))
    return Page([link for link in links if could_suit(link.filename)], found.base, notices)


def _parse_json(document: Mapping[str, Any]) -> Page:
    status = document.get("project-status") or {}
    notices = _notices(document.get("meta", {}).get("api-version"), status.get("status"))
    links = []
    for file in document["files"]:
        if could_suit(file["filename"]):
            url, in_fragment = split_hash(file["url"]) if "#" in file["url"] else (file["url"], None)
            yanked, size = file.get("yanked"), file.get("size")
            metadata = file.get("core-metadata", file.get("dist-info-metadata"))
            links.append(
                Link(
                    file["filename"],
                    url,
                    _hash(file.get("hashes", {}).get("sha256")) or in_fragment,
                    _text(file.get("requires-python")),
                    (_text(yanked) or "") if yanked else None,
                    size if isinstance(size, int) else None,
                    _text(file.get("upload-time")),
                    _hash(metadata.get("sha256")) or "" if isinstance(metadata, dict) else "" if metadata else None,
                )
            )
    return Page(links, notices=notices)


def _links_of(anchors: Iterable[Mapping[str, str | None]]) -> Iterable[Link]:
    for anchor in anchors:
        url, sha256 = split_hash((anchor.get("href") or "").strip())
        key = next((key for key in ("data-core-metadata", "data-dist-info-metadata") if key in anchor), None)
        offered = None if key is None or anchor[key] == "false" else anchor[key] or ""
        yield Link(
            filename_of(url),
            url,
            sha256,
            anchor.get("data-requires-python"),
            anchor["data-yanked"] or "" if "data-yanked" in anchor else None,
            None,
            anchor.get("data-upload-time"),
            offered and (_hash(offered.removeprefix("sha256=")) or ""),
        )


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _hash(value: object) -> str | None:
    return value.lower() if isinstance(value, str) and _SHA256.fullmatch(value) else None


def _notices(api_version: str | None, status: str | None) -> tuple[str, ...]:
    version = tuple(map(int, re.findall(r"\d{1,4}", api_version or "1.0")[:2]))
    if version[:1] > NEWEST_API[:1]:
        raise BadPage(f"the index speaks version {api_version} of the API, and rocmpin only version 1")
    notices = [f"uses API version {api_version}, which is newer than rocmpin knows"] if version > NEWEST_API else []
    if status and status != "active":
        notices.append(f"the project is marked {status}")
    return tuple(notices)
