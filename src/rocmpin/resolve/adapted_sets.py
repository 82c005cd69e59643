"""Sets with the user's own pins put in, for a request that no listed set matches as it stands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from rocmpin.addresses import filename_of, parse_filename, split_hash
from rocmpin.matrix import Family, Matrix, Origin, Part, Role, profile_of, rocm_named_in
from rocmpin.model import MAIN_INDEX, Distribution, Requirement
from rocmpin.resolve.listed_sets import ListedSets, Members
from rocmpin.resolve.request import Request


class AdaptedSets:
    def __init__(self, matrix: Matrix, family: Family, request: Request, pins: Sequence[Requirement]) -> None:
        self._matrix, self._family, self._request = matrix, family, request
        # Of two pins for one role, the first counts; the other then turns the set down.
        self._pins = {matrix.slot(pin.name): pin for pin in reversed(pins)}

    def from_listed(self, listed: Sequence[Members]) -> Iterator[Members]:
        for base in list(self._around_unlisted_anchors(listed)) or listed:
            yield self._with_pins(base)

    def _around_unlisted_anchors(self, listed: Sequence[Members]) -> Iterator[Members]:
        """Where the GPU code itself is pinned to a build that is in no set, a set is made around that."""
        builder = ListedSets(self._matrix, self._family, self._request.target)
        for role in dict.fromkeys([*self._family.anchor_roles, *self._family.gpu_roles]):
            pin = self._pins.get(role.name)
            if pin is None or any(_meets(members, role.name, pin) for members in listed):
                continue
            for anchor in self._places_to_try(pin, listed):
                profile = profile_of(self._matrix, anchor)
                if profile.uses_rocm or not self._leaves_gpu_to_plugins(role):
                    yield builder.around(replace(anchor, requires=profile.requires), profile.build)

    def _leaves_gpu_to_plugins(self, role: Role) -> bool:
        return role.part is Part.CORE and self._family.has_plugins

    def _with_pins(self, base: Members) -> Members:
        members = dict(base)
        for role, pin in self._pins.items():
            is_met = _meets(base, role, pin) and base[role].name == pin.name
            if not is_met and (places := self._places_to_try(pin, [base])):
                members[role] = places[0]
        return members

    def _places_to_try(self, pin: Requirement, nearest: Sequence[Members]) -> list[Distribution]:
        """The pinned build, once for each index that might have it. No index means those that pip would pool."""
        if pin.url:
            return _at_address(pin.name, pin.url)
        version = pin.pin
        assert version
        if self._family.has_plugins:
            return [Distribution(pin.name, version, self._index_in_plugin_family(pin.name, version))]
        named = [origin.address for origin in self._request.named_origins]
        return [Distribution(pin.name, version, index) for index in (*named, *self._likely_indexes(version, nearest))]

    def _index_in_plugin_family(self, name: str, version: Version) -> str | None:
        if version.local:
            return next((origin.address for origin in self._request.named_origins), None)
        return MAIN_INDEX if self._matrix.part(name) is Part.CORE else None

    def _likely_indexes(self, version: Version, nearest: Sequence[Members]) -> list[str | None]:
        if version.local is None:
            return [self._nearest_index(nearest)]
        if folder := self._folder_named_by_label(version):
            return [None, folder.address]
        return [None]

    def _nearest_index(self, nearest: Sequence[Members]) -> str | None:
        """A pin with no label means that release's ROCm build, wherever the best listed one is."""
        for members in nearest:
            index = anchor_of(self._family, members).index
            origin = self._matrix.locate(index)
            if origin and origin.source.kind == "index":
                return index
        return None

    def _folder_named_by_label(self, version: Version) -> Origin | None:
        """On an index with a folder for each ROCm, a plain label such as `rocm6.2` is the folder's name."""
        label = version.local or ""
        if label != f"rocm{rocm_named_in(label)}":
            return None
        for source in self._matrix.sources.values():
            has_this_kind = source.keeps_days if version.is_devrelease else source.is_charted
            if source.kind == "index" and has_this_kind:
                return Origin(source, label)
        return None


def anchor_of(family: Family, members: Members) -> Distribution:
    """The member that holds the GPU code."""
    roles = (*family.anchor_roles, *family.gpu_roles)
    return next(members[role.name] for role in roles if role.name in members)


def _meets(members: Members, role: str, pin: Requirement) -> bool:
    return role in members and pin.is_met_by(members[role])


def _at_address(name: str, address: str) -> list[Distribution]:
    url, sha256 = split_hash(address)
    filename = filename_of(url)
    parsed = parse_filename(filename)
    if parsed is None:
        return []
    wheels = (filename,) if filename.endswith(".whl") else ()
    return [Distribution(name, parsed[1], url=url, sha256=sha256, wheels=wheels)]
