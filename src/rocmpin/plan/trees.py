"""The folders and checkouts of a request: the name of each, and the commit that a checkout keeps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace

from rocmpin.addresses import without_secrets
from rocmpin.errors import InputError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.lockfiles.document import Unnamed
from rocmpin.lockfiles.trees import at_its_folder, in_tree
from rocmpin.model import Distribution, Requirement, SourceTree, TreeKind, normalize
from rocmpin.plan.indexes import catalog_for
from rocmpin.plan.inputs import Inputs
from rocmpin.progress import Progress


def with_earlier_commits(inputs: Inputs, earlier: Mapping[str, Distribution]) -> dict[str, Distribution]:
    """The earlier pins, with the checkouts that the header of the last lock records."""
    pins = dict(earlier)
    for entry in inputs.earlier_trees:
        if entry.checkout and not inputs.wanted.upgrade:
            pins[entry.name] = replace(pins.get(entry.name, Distribution(entry.name, None)), tree=entry.checkout)
    return pins


def named_trees(
    inputs: Inputs, earlier: Mapping[str, Distribution], catalog: IndexCatalog | None
) -> Iterator[Requirement]:
    """A requirement for each folder and checkout that was given by its address alone."""
    stated = [one for document in inputs.requirements for one in document.unpinnable]
    unnamed = [one for one in stated if one.requirement.applies(inputs.target) and not one.requirement.name]
    if not unnamed:
        return
    with nullcontext(catalog) if catalog else catalog_for(inputs, Progress()) as opened:
        for one in unnamed:
            yield _named(one, inputs, earlier, opened)


def _named(unnamed: Unnamed, inputs: Inputs, earlier: Mapping[str, Distribution], catalog: IndexCatalog) -> Requirement:
    requirement = ready_to_fetch(inputs, unnamed.requirement)
    tree = requirement.tree
    if tree is None:
        message = f"{without_secrets(unnamed.address)} is not a wheel, an sdist, a folder or a git repository"
        raise InputError(message, *unnamed.place, hint="unpack it and name the folder, or give its git+ address")
    for dist in earlier.values():
        if dist.tree and tree.keeping_commit_of(dist.tree) != tree and not _is_upgraded(dist.name, inputs):
            return replace(requirement, name=dist.name)
    return replace(requirement, name=catalog.trees.name(tree, inputs.target))


def _is_upgraded(name: str, inputs: Inputs) -> bool:
    return inputs.wanted.upgrade or name in map(normalize, inputs.wanted.upgrade_packages)


def ready_to_fetch(inputs: Inputs, requirement: Requirement) -> Requirement:
    """Its login is kept apart, so that it cannot reach a lock or a message. A workspace's member gets its folder."""
    tree = requirement.tree
    if tree is None:
        return (
            replace(requirement, url=inputs.credentials.take_from(requirement.url)) if requirement.url else requirement
        )
    if tree.kind is TreeKind.MEMBER:
        return at_its_folder(requirement)
    return in_tree(requirement, _without_login(inputs, tree))


def _without_login(inputs: Inputs, tree: SourceTree) -> SourceTree:
    """The user in `git+ssh://git@...` is no secret, and the address does not work without it."""
    if not tree.address.startswith("git+http"):
        return tree
    return tree._replace(address="git+" + inputs.credentials.take_from(tree.address.removeprefix("git+")))
