"""Find where code takes NVIDIA's driver or builds for granted, which no package can make up for."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum
from itertools import filterfalse


class Assumption(Enum):
    """What the code does, and what to do about that."""

    SMI = "runs nvidia-smi", "run amd-smi instead, or guard the call"
    NVML = "starts NVML", "use the amdsmi package instead, or guard the call"
    CUDNN = "asks JAX for cuDNN's attention", "drop implementation='cudnn'"
    CAPABILITY = "takes a device's compute_capability for a number", "allow for a name such as gfx942"
    CUDA_VERSION = "parses torch.version.cuda", "allow for a torch.version.cuda that is not set"
    CUDA_LABEL = (
        "matches torch.__version__ with a pattern that no +rocm label fits",
        "allow for one such as +rocm6.2",
    )

    def __init__(self, what: str, advice: str) -> None:
        self.what, self.advice = what, advice


SIGNS_OF_NVIDIA = (
    b"nvidia-smi",
    b"nvmlInit",
    b'"cudnn"',
    b"'cudnn'",
    b".compute_capability",
    b"torch.version.cuda",
    b"torch.__version__",
)
"""A file with none of these need not be parsed."""
_NVIDIA_SMI = re.compile(r"(\S*/)?nvidia-smi($|\s+([-|>]|topo|dmon|nvlink))")
_PARSERS = ("int", "float", "parse", "Version", "LooseVersion")
_OF_AMD = ("gfx", "rocm", "amd")
_MATCHERS = ("findall", "fullmatch", "match", "search")


def nvidia_calls_in(tree: ast.AST, is_used_elsewhere: Callable[[str], bool]) -> Iterator[tuple[Assumption, int]]:
    """Yield what is called, and on which line, except in a function whose every caller is guarded."""
    nodes = list(_unguarded_nodes(tree, ()))
    if not any(_calls_among(nodes)):
        return
    used = _names_used_in(ast.walk(tree))
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)} & used
    guarded: set[str] = set()
    while more := set(filterfalse(is_used_elsewhere, functions - guarded - _names_used_in(nodes))):
        guarded |= more
        nodes = list(_unguarded_nodes(tree, guarded))
    yield from _calls_among(nodes)


def _calls_among(nodes: Collection[ast.AST]) -> Iterator[tuple[Assumption, int]]:
    yield from filter(None, map(_nvidia_call, nodes))
    if not any(map(_speaks_of_amd, nodes)):
        yield from filter(None, map(_use_of_a_capability, nodes))
    if not any(map(_allows_for_no_cuda, nodes)):
        yield from filter(None, map(_use_of_cudas_version, nodes))


def _unguarded_nodes(tree: ast.AST, guarded_functions: Collection[str]) -> Iterator[ast.AST]:
    """Yield the nodes in order, without those under `try`, after a test for the program, or in these functions."""
    pending = [tree]
    while pending:
        node = pending.pop()
        is_guarded = isinstance(node, ast.FunctionDef) and node.name in guarded_functions
        if not (is_guarded or isinstance(node, ast.Try) or is_docstring(node) or _tests_for_nvidia(node)):
            yield node
            pending += reversed(list(ast.iter_child_nodes(node)))


def _nvidia_call(node: ast.AST) -> tuple[Assumption, int] | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and _NVIDIA_SMI.match(node.value):
        return Assumption.SMI, node.lineno
    if isinstance(node, ast.Call) and _name_of(node.func).startswith("nvmlInit"):
        return Assumption.NVML, node.lineno
    if isinstance(node, ast.keyword) and node.arg == "implementation" and ast.unparse(node.value) == "'cudnn'":
        return Assumption.CUDNN, node.lineno
    if isinstance(node, ast.Call) and _matches_only_cudas_label(node):
        return Assumption.CUDA_LABEL, node.lineno
    return None


def _matches_only_cudas_label(call: ast.Call) -> bool:
    """Whether a pattern is meant for any torch, and has no room for the dot in a label such as `+rocm6.2`."""
    match call.args:
        case [ast.Constant(str(pattern)), ast.Attribute(ast.Name("torch"), "__version__")]:
            with contextlib.suppress(re.error):
                plain, cuda, rocm = (re.search(pattern, f"2.5.1{label}") for label in ("", "+cu121", "+rocm6.2"))
                return _name_of(call.func) in _MATCHERS and bool(plain and cuda and not rocm)
    return False


def _use_of_a_capability(node: ast.AST) -> tuple[Assumption, int] | None:
    """Find `float(device.compute_capability)`. JAX gives an AMD GPU's target there."""
    match node:
        case ast.Call(ast.Name("float" | "int"), [ast.Attribute(attr="compute_capability")]):
            return Assumption.CAPABILITY, node.lineno
    return None


def _speaks_of_amd(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.lower().startswith(_OF_AMD)


def _use_of_cudas_version(node: ast.AST) -> tuple[Assumption, int] | None:
    """Find `torch.version.cuda.split(".")` and the like. On ROCm that is None."""
    if isinstance(node, ast.Attribute | ast.Subscript):
        parsed = [node.value]
    elif isinstance(node, ast.Call) and _name_of(node.func) in _PARSERS:
        parsed = node.args
    else:
        return None
    return (Assumption.CUDA_VERSION, node.lineno) if any(_is_version_of(each, "cuda") for each in parsed) else None


def _allows_for_no_cuda(node: ast.AST) -> bool:
    """Whether the code asks if torch is for HIP, or if it has a CUDA version at all."""
    match node:
        case ast.If(test=tested) | ast.IfExp(test=tested) | ast.UnaryOp(operand=tested):
            return _is_version_of(tested, "cuda")
        case ast.Compare(left=tested, comparators=[ast.Constant(None)]):
            return _is_version_of(tested, "cuda")
        case ast.BoolOp(values=values):
            return any(_is_version_of(value, "cuda") for value in values)
    return _is_version_of(node, "hip")


def _is_version_of(node: ast.AST, runtime: str) -> bool:
    return _name_of(node) == runtime and ast.unparse(node) == f"torch.version.{runtime}"


def _names_used_in(nodes: Iterable[ast.AST]) -> set[str]:
    return set(map(_name_of, nodes))


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _tests_for_nvidia(node: ast.AST) -> bool:
    test = node.test if isinstance(node, ast.If) else node
    return isinstance(test, ast.Call) and _name_of(test.func) == "which"


def _name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
