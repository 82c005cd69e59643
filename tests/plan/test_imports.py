"""The modules of plan/ can be read in order: none depends on one that depends on it."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

from rocmpin import plan


def siblings_imported_by(path):
    """Those inside functions and under TYPE_CHECKING count too."""
    modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    return {module.removeprefix("rocmpin.plan.") for module in modules if module.startswith("rocmpin.plan.")}


def test_no_imports_form_a_circle():
    graph = {path.stem: siblings_imported_by(path) for path in Path(plan.__file__).parent.glob("*.py")}
    assert "settings" in graph["config"]
    TopologicalSorter(graph).prepare()  # raises a CycleError that names the modules
