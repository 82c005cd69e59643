"""What `rocmpin lock --format json` prints."""

from __future__ import annotations

from collections.abc import Mapping

from rocmpin.files import TextFile
from rocmpin.hashes import Hash, Hashes
from rocmpin.lockfiles.damage import check_count
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import Table, exactly
from rocmpin.lockfiles.header import Header
from rocmpin.model import Location, Requirement, normalize


def read_json_lock(file: TextFile, data: Table, header: Header, selection: Selection) -> Document:
    """It was made for one target, so every entry applies."""
    check_count(file, len(data["packages"]))
    sources = data["lock"].get("sources", {})
    trees = {tree.name for tree in header.trees}
    files = [package for package in data["packages"] if package["name"] not in trees]
    requirements = [_requirement(package, sources, Location(file.name)) for package in files]
    return Document(file.name, "json", selection.target, requirements, closed=True, header=header)


def _requirement(package: Table, sources: Mapping[str, str], place: Location) -> Requirement:
    name = package["name"]
    return Requirement(
        normalize(name),
        exactly(package["version"]),
        url=str(package["url"]),
        hashes=Hashes.all_of([Hash.of("sha256", package["sha256"])]),
        index=f"source: {sources[name]}" if name in sources else None,
        via=tuple(package["via"]),
        location=place,
    )
