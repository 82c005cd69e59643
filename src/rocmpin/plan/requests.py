"""From the inputs to the request that the resolver is given."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from rocmpin.addresses import without_secrets
from rocmpin.errors import InputError
from rocmpin.matrix import Matrix
from rocmpin.model import ANY_VERSION, Distribution, Finding, Location, Requirement, Waivers, normalize
from rocmpin.plan.indexes import named_origins, pip_options
from rocmpin.plan.inputs import Inputs, nothing_asked_for
from rocmpin.plan.overrides import overrides_in
from rocmpin.plan.routing import Router
from rocmpin.resolve.request import Request
from rocmpin.rules import finding_for


def build_request(inputs: Inputs, earlier: Mapping[str, Distribution]) -> Request:
    """`earlier` holds the pins to keep while they fit: those of the last lock, or what is installed."""
    _refuse_what_has_no_file(inputs)
    config, settings = inputs.config, inputs.config.settings
    requirements = _requirements(inputs)
    if not requirements and not inputs.has_header:
        raise nothing_asked_for()
    upgraded = set(map(normalize, inputs.wanted.upgrade_packages))
    if inputs.wanted.upgrade:
        upgraded |= {requirement.name for requirement in requirements}
    options = pip_options(inputs)
    router = Router(inputs, options)
    routing = router.routing()
    request = Request(
        _without_logins(inputs, requirements),
        inputs.target,
        _without_logins(inputs, _constraints(inputs)),
        config.waivers | Waivers(without=_left_out_by_files(inputs)),
        pre=bool(settings.pre) or inputs.pip.flag("pre") or any(document.pre for document in inputs.requirements),
        allow_sdist=frozenset(map(normalize, settings.allow_sdist or ())),
        skip_sources=config.skipped_sources,
        named_origins=named_origins(inputs),
        preferred=_pins_to_keep(inputs.matrix, earlier, upgraded),
        routing=routing,
        names_own_indexes=routing.has_own_indexes or (routing.tiers is not None and options.index_url is not None),
        remarks=_remarks(inputs, router),
    )
    return request.with_overrides(inputs.matrix, overrides_in(inputs))


def _remarks(inputs: Inputs, router: Router) -> tuple[Finding, ...]:
    ignored = [*(one for document in inputs.documents for one in document.ignored), *router.ties_set_aside()]
    return tuple(finding_for(inputs.matrix, "setting-ignored", one.reason, location=one.location) for one in ignored)


def _refuse_what_has_no_file(inputs: Inputs) -> None:
    hint = "lock its dependencies (-r pyproject.toml), and install it afterwards with `pip install --no-deps`"
    for document in inputs.requirements:
        for address, place in document.unpinnable:
            raise InputError(f"{address} is a folder or a checkout, which has no file to hash", *place, hint=hint)
        for requirement in document.requirements:
            if (tree := requirement.tree) and requirement.applies(inputs.target):
                what = f"{requirement.name} is {tree.kind.value} ({without_secrets(tree.address)})"
                place = requirement.location or Location(document.name)
                raise InputError(f"{what}, which has no file to hash", *place, hint=hint)


def _requirements(inputs: Inputs) -> list[Requirement]:
    """An entry with a variant is a conda package, which is not pip's to install."""
    stated = [requirement for document in inputs.requirements for requirement in document.requirements]
    return [requirement for requirement in stated if not requirement.variant]


def _constraints(inputs: Inputs) -> list[Requirement]:
    constraints = [constraint for document in inputs.requirements for constraint in document.constraints]
    for document in inputs.constraints:
        constraints += [*document.requirements, *document.constraints]
    return [*constraints, *_reserved_addresses(inputs)]


def _reserved_addresses(inputs: Inputs) -> Iterator[Requirement]:
    """As constraints, these keep an index's namesake out. A framework's own project still gets its ROCm set."""
    asked = {requirement.name for requirement in _requirements(inputs)}
    for document in inputs.documents:
        for tied in document.tied_requirements():
            is_a_framework = tied.tree is not None and inputs.matrix.governs(tied.name)
            if tied.url and tied.name not in asked and tied in document.reserved and not is_a_framework:
                yield replace(tied, specifier=ANY_VERSION, extras=frozenset())


def _left_out_by_files(inputs: Inputs) -> frozenset[str]:
    """A lock of ours has these in its header, and so in the settings already."""
    return frozenset(name for document in inputs.requirements if not document.header for name in document.left_out)


def _without_logins(inputs: Inputs, requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """The logins are kept apart, for the requests, so that they cannot reach a lock or a message."""
    take_login = inputs.credentials.take_from
    return tuple(replace(one, url=take_login(one.url)) if one.url else one for one in requirements)


def _pins_to_keep(
    matrix: Matrix, earlier: Mapping[str, Distribution], upgraded: Collection[str]
) -> dict[str, Distribution]:
    """A family's members move together, so upgrading one frees them all."""
    families = matrix.families_of(upgraded)
    return {
        name: dist for name, dist in earlier.items() if name not in upgraded and matrix.family(name) not in families
    }
