"""What an installer would make of a file, as far as the matrix can tell."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet

from rocmpin.addresses import filename_of, parse_filename, split_hash
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix, Part, Runtime, profile_of, public
from rocmpin.matrix.availability import never_listed
from rocmpin.model import ANY_VERSION, MAIN_INDEX, Distribution, Requirement

IsMain = Callable[[str, bool], bool]


def predict(matrix: Matrix, document: Document, is_main: IsMain, left_out: frozenset[str]) -> list[Distribution]:
    return _Installer(matrix, document, is_main, left_out).run()


class _Installer:
    def __init__(self, matrix: Matrix, document: Document, is_main: IsMain, left_out: frozenset[str]) -> None:
        self.matrix, self.document, self.target, self.is_main = matrix, document, document.target, is_main
        self.left_out = {*map(matrix.slot, left_out), *document.left_out}
        self.needs = self._merged_needs()
        self.picked: dict[str, Distribution] = {}

    def run(self) -> list[Distribution]:
        plain = [self._as_written(need) for need in self.needs.values() if not self.matrix.governs(need.name)]
        governed = [need for need in self.needs.values() if self.matrix.governs(need.name)]
        roles = list(self.matrix.roles.values())
        for need in sorted(
            governed,
            key=lambda need: (not (need.pin or need.url), roles.index(self.matrix.role(need.name) or roles[-1])),
        ):
            self.picked[need.name] = self._pick(need, self._pool_for(need))
        waiting = [] if self.document.closed else list(self.picked.values())
        while waiting:
            parent = waiting.pop(0)
            for need in self._requirements(parent):
                if need.name not in self.picked and not {need.name, self.matrix.slot(need.name)} & self.left_out:
                    self.picked[need.name] = self._implied(need, parent)
                    waiting.append(self.picked[need.name])
                elif (known := self.picked.get(need.name)) and self.matrix.part(need.name) is Part.TRITON:
                    self.picked[need.name] = replace(known, via=tuple(dict.fromkeys((*known.via, parent.name))))
        return sorted([*plain, *self.picked.values(), *self._unbounded()], key=lambda dist: dist.name)

    def _unbounded(self) -> list[Distribution]:
        """Dependencies that the matrix has bounds for and the file leaves open, such as numpy under an old jax.

        Not where it names no source: that may be a few lines of a freeze, whose numpy is as it should be.
        """
        if self.document.closed or not (self._pool() or any(dist.url for dist in self.picked.values())):
            return []
        bounded = {rule.needs.name for rule in self.matrix.rules.values() if rule.needs} - self.needs.keys()
        brought = {}
        for parent in self.picked.values():
            package = self.matrix.package(parent.name)
            for name in bounded.intersection(package.depends_on if package else ()):
                need = self._constrained(Requirement(name, via=(parent.name,), location=parent.location))
                brought[name] = replace(self._as_written(need), implied=True)
        return list(brought.values())

    def _merged_needs(self) -> dict[str, Requirement]:
        conda_names = {alias: package.name for package in self.matrix.packages.values() for alias in package.conda}
        merged: dict[str, Requirement] = {}
        for need in self.document.requirements:
            if need.variant:
                need = replace(need, name=conda_names.get(need.name, need.name))
            earlier = merged.get(need.name)
            if not need.applies(self.target) or (earlier and need.variant and not earlier.variant):
                continue
            # What pip installs into a conda environment replaces conda's package.
            merged[need.name] = (
                _both(earlier, need) if earlier and bool(earlier.variant) == bool(need.variant) else need
            )
        return {name: self._constrained(need) for name, need in merged.items()}

    def _constrained(self, need: Requirement) -> Requirement:
        for constraint in self.document.constraints if self.matrix.governs(need.name) or need.pin is None else ():
            if constraint.name == need.name and constraint.applies(self.target):
                need = replace(_both(need, constraint), via=need.via, extras=need.extras)
        return need

    def _pool(self) -> list[str]:
        """The places that an installer would look in, the main index last. Empty if the file names none."""
        document = self.document
        named = [*document.extra_index_urls, *document.find_links]
        main = [] if document.no_index else [document.index_url or MAIN_INDEX]
        return [*named, *main] if named or document.index_url or document.routes else []

    def _pool_for(self, need: Requirement) -> list[str]:
        routed = (index for pattern, index in self.document.routes if fnmatchcase(need.name, pattern.lower()))
        if index := need.index or next(routed, None):
            return [index]
        pool, fallback = self._pool(), list(self.document.fallback_index_urls)
        return fallback if fallback and not any(self._may_hold(self._place(a, need), need) for a in pool) else pool

    def _place(self, address: str, need: Requirement) -> str:
        if origin := self.matrix.locate(address):
            return origin.address if address.startswith("source: ") else address
        # A site's own main index may well hold labelled builds, which pip's default never does.
        labelled = bool(need.pin and need.pin.local)
        return MAIN_INDEX if self.is_main(address, labelled) else address

    def _as_written(self, need: Requirement, index: str | None = None) -> Distribution:
        url, sha256 = split_hash(need.url) if need.url else (None, None)
        filename = filename_of(url) if url else ""
        parsed = parse_filename(filename) if url and (need.pin is None or self.matrix.governs(need.name)) else None
        return Distribution(
            need.name,
            parsed[1] if parsed else need.pin,
            index,
            url,
            sha256 or (min(need.hashes) if len(need.hashes) == 1 else None),
            extras=need.extras,
            via=need.via,
            requested=not need.via,
            specifier=need.specifier if need.pin is None or need.specifier.is_unsatisfiable() else ANY_VERSION,
            wheels=need.wheels or ((filename,) if filename.endswith(".whl") else ()),
            variant=need.variant,
            is_open=not (need.pin or need.url),
            location=need.location,
        )

    def _pick(self, need: Requirement, addresses: Sequence[str]) -> Distribution:
        if need.variant:
            return self._as_written(need)
        if need.url:
            place = self._place(need.index or need.url, need)
            return self._as_written(need, place if need.index or place == MAIN_INDEX else None)
        if self.document.header and not need.index and self.document.header.kind != "wheelhouse":
            return self._as_written(need, MAIN_INDEX)
        places = list(dict.fromkeys(self._place(address, need) for address in addresses))
        if need.pin and (not places or (need.index and self.document.closed)):
            return self._as_written(need, places[0] if places else None)
        if self.document.first_index_wins:
            places = [next((place for place in places if self._may_hold(place, Requirement(need.name))), MAIN_INDEX)]
        places = places or [MAIN_INDEX]
        known = sorted(
            self._known(need, places), key=lambda dist: (self._suits_python(dist), dist.version), reverse=True
        )
        opaque = [p for p in places if p != MAIN_INDEX and self._may_hold(p, need) and all(d.index != p for d in known)]
        best = next(
            (dist for dist in known if self._suits_python(dist) and self._fits_in(dist)), known[0] if known else None
        )
        pooled = len(places) > 1 and not (need.pin and need.pin.local)
        if rival := next((place for place in opaque if best is None or self._may_outrank(place, best, need)), None):
            return replace(self._as_written(need, rival), pooled=pooled)
        if best is None:
            return self._as_written(
                need, MAIN_INDEX if MAIN_INDEX in places and self._may_hold(MAIN_INDEX, need) else places[0]
            )
        return replace(best, pooled=pooled)

    def _may_hold(self, place: str, need: Requirement) -> bool:
        origin = self.matrix.locate(place)
        return origin is None or not never_listed(self.matrix, origin, self._as_written(need))

    def _may_outrank(self, place: str, best: Distribution, need: Requirement) -> bool:
        """Whether a place that the matrix cannot see into might hold something that an installer prefers."""
        origin = self.matrix.locate(place)
        if profile_of(self.matrix, best).runtime is not Runtime.CUDA:
            return False
        if origin and origin.source.keeps_days:
            return self.document.pre and need.pin is None
        return origin is None or (need.pin is not None and not origin.source.complete)

    def _known(self, need: Requirement, places: Sequence[str]) -> Iterator[Distribution]:
        for place in places:
            origin = self.matrix.locate(place)
            for build in self.matrix.builds(need.name) if origin else ():
                hidden = need.pin is None and (build.row.yanked or build.version.is_prerelease)
                if origin and origin.holds(build) and need.allows(build.version) and not hidden:
                    yield replace(self._as_written(need, place), version=build.version)

    def _suits_python(self, dist: Distribution) -> bool:
        row = profile_of(self.matrix, dist).row
        return not (row and row.python and "python" not in row.partial) or self.target.python.series in (
            row.python or ()
        )

    def _fits_in(self, dist: Distribution, depth: int = 0) -> bool:
        """An installer backs off from a release that clashes with the rest, or needs what its indexes lack."""
        assert dist.version
        if not all(
            n.allows(dist.version)
            for other in self.picked.values()
            for n in self._requirements(other)
            if n.name == dist.name
        ):
            return False
        for need in self._requirements(dist) if depth < 3 else ():
            if other := self.picked.get(need.name):
                if other.version and not need.allows(other.version):
                    return False
            elif self.matrix.family(need.name):
                wanted = _both(need, self.needs[need.name]) if need.name in self.needs else need
                known = self._known(wanted, [self._place(address, wanted) for address in self._pool()] or [MAIN_INDEX])
                if not any(self._suits_python(d) and self._fits_in(d, depth + 1) for d in known):
                    return False
        return True

    def _requirements(self, dist: Distribution) -> list[Requirement]:
        """The governed part of its metadata: its own row's, else the upstream release's, else what always holds."""
        if dist.version is None or dist.variant:
            return []
        upstream = [
            build for build in self.matrix.builds(dist.name, public(dist.version)) if self.matrix.on_main_index(build)
        ]
        role, requires = self.matrix.slot(dist.name), profile_of(self.matrix, dist).requires
        if not requires and role == "jax-plugin" and dist.name.endswith("plugin"):
            requires = (f"{dist.name.removesuffix('plugin')}pjrt=={dist.version}",)
        elif not requires and upstream and not (dist.version.local and role != "jax" and self._is_rebuilt(dist)):
            requires = upstream[0].requires
        elif not upstream and role == "jax":
            requires = (f"jaxlib=={dist.version.base_version}",)
        return replace(dist, requires=requires).needs(self.target)

    def _is_rebuilt(self, dist: Distribution) -> bool:
        """By a vendor, whose companions need not pair as upstream's do."""
        origin = profile_of(self.matrix, dist).origin
        return not (origin and origin.source.complete)

    def _implied(self, need: Requirement, parent: Distribution) -> Distribution:
        need = self._constrained(replace(need, via=(parent.name,), location=parent.location, marker=None))
        origin = profile_of(self.matrix, parent).origin
        if (
            need.pin
            and not self._pool()
            and not (parent.url or "").startswith("http")
            and not (origin and origin.source.kind == "main")
        ):
            # The file names no source, so take it that this comes from wherever its parent did.
            found = next(self._known(need, [origin.address]), None) if origin else None
            dist = replace(found, index=None) if found else self._as_written(need)
        elif not self._pool() and origin and not parent.url:
            dist = self._pick(need, [origin.address])
        else:
            dist = self._pick(need, self._pool_for(need) or [MAIN_INDEX])
        return replace(dist, implied=True)


def _both(first: Requirement, second: Requirement) -> Requirement:
    specifier: SpecifierSet = first.specifier & second.specifier
    main = first if first.pin or first.url or not (second.pin or second.url) else second
    via = first.via and second.via and (*first.via, *second.via)
    return replace(main, specifier=specifier, extras=first.extras | second.extras, via=via)
