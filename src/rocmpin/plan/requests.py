"""From the inputs to the request that the resolver is given."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from rocmpin.matrix import Matrix
from rocmpin.model import ANY_VERSION, Distribution, Finding, Override, Requirement, Waivers, normalize
from rocmpin.plan.indexes import named_origins, pip_options
from rocmpin.plan.inputs import Inputs, nothing_asked_for
from rocmpin.plan.overrides import overrides_in
from rocmpin.plan.projects import ready_to_fetch, with_earlier_commits
from rocmpin.plan.routing import Router
from rocmpin.resolve.request import Request
from rocmpin.rules import finding_for


def build_request(inputs: Inputs, earlier: Mapping[str, Distribution]) -> Request:
    """`earlier` holds the pins to keep while they fit: those of the last lock, or what is installed."""
    earlier = with_earlier_commits(inputs, earlier)
    config, settings = inputs.config, inputs.config.settings
    requirements = _requirements(inputs)
    if not requirements and not inputs.has_header:
        raise nothing_asked_for()
    options = pip_options(inputs)
    router = Router(inputs, options)
    routing = router.routing()
    kept = _pins_to_keep(inputs.matrix, earlier, _upgraded(inputs, requirements))
    request = Request(
        _all_ready(inputs, requirements),
        inputs.target,
        _all_ready(inputs, _constraints(inputs, requirements)),
        config.waivers | Waivers(without=_left_out_by_files(inputs)),
        pre=_takes_prereleases(inputs),
        allow_sdist=frozenset(map(normalize, settings.allow_sdist or ())),
        skip_sources=config.skipped_sources,
        named_origins=named_origins(inputs),
        preferred=kept,
        upgraded_from={name: dist.version for name, dist in earlier.items() if dist.version and name not in kept},
        newest_libraries=bool(settings.newest_libraries),
        routing=routing,
        names_own_indexes=routing.has_own_indexes or (routing.tiers is not None and options.index_url is not None),
        remarks=_remarks(inputs, router),
        virtual=_virtual_projects(inputs) - {line.name for line in requirements if line.tree},
    )
    return request.with_overrides(inputs.matrix, [_ready(inputs, override) for override in overrides_in(inputs)])


def _takes_prereleases(inputs: Inputs) -> bool:
    in_files = any(document.pre for document in inputs.requirements)
    return bool(inputs.config.settings.pre) or inputs.pip.flag("pre") or in_files


def _upgraded(inputs: Inputs, requirements: Iterable[Requirement]) -> set[str]:
    names = set(map(normalize, inputs.wanted.upgrade_packages))
    if inputs.wanted.upgrade:
        names |= {requirement.name for requirement in requirements if not requirement.declared_by}
    return names


def _all_ready(inputs: Inputs, requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    return tuple(ready_to_fetch(inputs, requirement) for requirement in requirements)


def _ready(inputs: Inputs, override: Override) -> Override:
    return override._replace(requirement=ready_to_fetch(inputs, override.requirement))


def _remarks(inputs: Inputs, router: Router) -> tuple[Finding, ...]:
    ignored = [*(one for document in inputs.documents for one in document.ignored), *router.ties_set_aside()]
    findings = (finding_for(inputs.matrix, "setting-ignored", one.reason, location=one.location) for one in ignored)
    return tuple(dict.fromkeys(findings))  # a project may be named twice


def _requirements(inputs: Inputs) -> list[Requirement]:
    """An entry with a variant is a conda package, which is not pip's to install."""
    stated = [requirement for document in inputs.requirements for requirement in document.requirements]
    lines = [requirement for requirement in stated if not requirement.variant and not _is_virtual(requirement)]
    # A project is read again for each set of extras that something asks of it.
    return list(dict.fromkeys(lines)) if any(line.declared_by for line in lines) else lines


def _is_virtual(requirement: Requirement) -> bool:
    return requirement.tree is not None and requirement.tree.is_virtual


def _virtual_projects(inputs: Inputs) -> frozenset[str]:
    """A lock leaves them out of its entries, and has all that they need."""
    lines = [line for document in inputs.requirements for line in document.requirements]
    lines += [line for document in inputs.requirements if document.closed for line in document.reserved]
    return frozenset(line.name for line in lines if _is_virtual(line))


def _constraints(inputs: Inputs, requirements: Iterable[Requirement]) -> list[Requirement]:
    constraints = [constraint for document in inputs.requirements for constraint in document.constraints]
    for document in inputs.constraints:
        constraints += [*document.requirements, *document.constraints]
    lines = [line for line in (*requirements, *constraints) if line.applies(inputs.target)]
    return [*constraints, *_reserved_addresses(inputs, {line.name for line in lines if line.url or line.index})]


def _reserved_addresses(inputs: Inputs, settled: set[str]) -> Iterator[Requirement]:
    """As constraints, these keep an index's namesake out. A framework's own project still gets its ROCm set."""
    for document in inputs.documents:
        for tied in document.tied_requirements():
            is_a_framework = tied.tree is not None and inputs.matrix.dictates(tied.name)
            if tied.url and tied.name not in settled and tied in document.reserved and not is_a_framework:
                settled.add(tied.name)
                yield replace(tied, specifier=ANY_VERSION, extras=frozenset())


def _left_out_by_files(inputs: Inputs) -> frozenset[str]:
    """A lock of ours has these in its header, and so in the settings already."""
    return frozenset(name for document in inputs.requirements if not document.header for name in document.left_out)


def _pins_to_keep(
    matrix: Matrix, earlier: Mapping[str, Distribution], upgraded: Collection[str]
) -> dict[str, Distribution]:
    """A family's members move together, so upgrading one frees them all."""
    families = matrix.families_of(filter(matrix.dictates, upgraded))
    return {
        name: dist for name, dist in earlier.items() if name not in upgraded and matrix.family(name) not in families
    }
