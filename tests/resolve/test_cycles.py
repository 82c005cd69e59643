"""A cycle that only a rejected release led to, which resolvelib cannot finish with."""

from rocmpin.model import Requirement
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.target import Release, Target
from support.catalogs import MemoryCatalog
from support.replica import MATRIX


def test_an_orphaned_cycle_is_left_out():
    """app 2 brings plugin, which rules it out. app 1 takes its place, and plugin and helper still need each other.

    resolvelib 1.2.1 then raises RecursionError as it traces their pins back to the request.
    """
    projects = {
        "app": {1: [], 2: ["bridge"]},
        "bridge": {1: ["plugin"]},
        "plugin": {1: ["app==1", "helper"]},
        "helper": {1: ["plugin"]},
    }
    request = Request((Requirement("app"),), Target(Release((3, 11))))
    solution = resolve(MATRIX, MemoryCatalog(projects), request)
    assert not solution.refused
    assert list(map(str, solution.dists)) == ["app 1"]
