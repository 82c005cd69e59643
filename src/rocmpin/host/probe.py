"""Try an environment out in a subprocess: run a small kernel with a framework, or import some modules."""

from __future__ import annotations

import json
import logging
import math
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.matrix import Family
from rocmpin.matrix.rows import ProbeScript
from rocmpin.model import Finding, Requirement

logger = logging.getLogger(__name__)

# Every kernel sums up sin(x) @ x, which takes both a compiler's math library and BLAS.
_X = [[(4 * row + column) / 16 for column in range(4)] for row in range(4)]
_SUM = sum(math.sin(row[inner]) * sum(_X[inner]) for row in _X for inner in range(4))

# A framework may print anything, and may crash. So each step tells all that is known so far, on a marked line.
_MARK = "rocmpin-probe:"
_FRAME = f"""
import importlib, importlib.util, json, os, re, sys, traceback
GIVEN, X, facts = json.load(sys.stdin), {_X}, {{}}

def tell(**news):
    facts.update(news)
    print("\\n{_MARK}" + json.dumps(facts), file=sys.__stdout__, flush=True)

def check(result, device):
    if not abs(result - {_SUM}) < 0.05:  # a GPU may multiply with fewer bits
        raise ArithmeticError("the kernel on %s gave %.4g, and not %.4g" % (device, result, {_SUM}))
    tell(ran_on=device)

def described(error):
    traceback.print_exc()
    return "%s: %s" % (type(error).__name__, error)

try:
BODY
except BaseException as error:
    tell(error=described(error))
sys.stderr.flush()
os._exit(0)  # how a library shuts down is not the question
"""
_KERNELS = {
    ProbeScript.JAX: """
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # others may be using the GPU
    import jax
    tell(devices=["%s: %s" % (device.platform, device.device_kind) for device in jax.devices()])
    glue = importlib.util.find_spec("jaxlib.gpu_triton") and importlib.import_module("jaxlib.gpu_triton")
    tell(triton=getattr(glue, "_hip_triton", None) is not None)
    result = jax.jit(lambda x: (jax.numpy.sin(x) @ x).sum())(jax.numpy.array(X))
    device = jax.devices()[0]
    check(float(result), getattr(device, "compute_capability", None) or device.platform)
""",
    ProbeScript.TORCH: """
    import torch
    count = torch.cuda.device_count() if GIVEN["on_gpu"] else 0
    tell(devices=["gpu: " + torch.cuda.get_device_name(number) for number in range(count)])
    tell(triton=bool(importlib.util.find_spec("triton") and importlib.import_module("triton.language")))
    x = torch.tensor(X, device="cuda" if count else "cpu")
    name = getattr(torch.cuda.get_device_properties(0), "gcnArchName", "gpu") if count else "cpu"
    check((x.sin() @ x).sum().item(), name.partition(":")[0])
""",
    ProbeScript.TENSORFLOW: """
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # others may be using the GPU
    import tensorflow as tf
    gpus = tf.config.list_physical_devices("GPU") if GIVEN["on_gpu"] else []
    tell(devices=["gpu: " + gpu.name for gpu in gpus])
    with tf.device("GPU" if gpus else "CPU"):
        x = tf.constant(X)
        check(float(tf.reduce_sum(tf.sin(x) @ x)), "gpu" if gpus else "cpu")
""",
}
_IMPORT_ONLY = """
    importlib.import_module(GIVEN["module"])
"""
_IMPORTS = r"""
    import inspect
    failures, absent, raised = {}, [], {}

    def load(module):
        if module not in raised:  # a second attempt would fail on what the first has left behind
            try:
                return importlib.import_module(module)
            except BaseException as error:
                raised[module] = error
        raise raised[module]

    def look_up(name):
        path, *parts = name.split(".")
        found = load(path)
        for part in parts:
            if not inspect.ismodule(found):
                return None  # what any other object has may be set as the program runs
            path += "." + part
            found = getattr(found, part) if hasattr(found, part) else load(path)
        return found

    def check_call(name, called, arguments):
        positional = [None for argument in arguments if argument == "..."]
        keywords = {argument.partition("=")[0]: None for argument in arguments if "=" in argument}
        if inspect.isclass(called) and type(called).__call__ is type.__call__ and called.__new__ is object.__new__:
            called, positional = called.__init__, [None, *positional]
        # Only a plain function's signature is sure to be true. A decorator may well take old arguments.
        if inspect.isfunction(called) and not hasattr(called, "__signature__"):
            try:
                signature = inspect.signature(called, follow_wrapped=GIVEN["follow_wrapped"])
                (signature.bind_partial if "*..." in arguments else signature.bind)(*positional, **keywords)
            except TypeError as error:
                files = [called.__code__.co_filename]
                failures[name] = {"error": "TypeError: %s" % error, "files": files, "is_lacking": True}

    def files_behind(error):
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        for named in re.findall(r"(?:named|from|module) '([\w.]+)'", str(error))[:1]:
            lacking = sys.modules.get(named) or sys.modules.get(named.rpartition(".")[0])
            files.append(getattr(lacking, "__file__", None) or "")
        return files

    for name in GIVEN["names"]:
        tell(failures=failures, absent=absent, importing=name)
        dotted, _, arguments = name.rstrip(")").partition("(")
        top = dotted.partition(".")[0]
        spec = top in sys.modules or importlib.util.find_spec(top)
        if not spec or (name in GIVEN["maybe_scripts"] and not getattr(spec, "submodule_search_locations", True)):
            absent.append(name)
            continue
        try:
            found = look_up(dotted)
            if "(" in name:
                check_call(name, found, arguments.split(", "))
        except BaseException as error:
            failures[name] = {"error": described(error), "files": files_behind(error)}
            if isinstance(error, ModuleNotFoundError) and (dotted + ".").startswith("%s." % error.name):
                failures[name].update(error="%s has no %s" % error.name.rpartition(".")[::2], is_lacking=True)
            elif isinstance(error, ModuleNotFoundError) and "." not in (error.name or "."):
                failures[name].update(missing_module=error.name)
    tell(importing=None)
"""
_NAME_IS_MISSING = [
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
    re.compile(r"No module named '(?P<module>[\w.]+)\.(?P<name>\w+)'"),
    re.compile(r"AttributeError: (?P<module>[\w.]+)\.(?P<name>\w+) was "),  # JAX says when it was removed
]


class Prober(NamedTuple):
    """Runs probe scripts with an environment's Python."""

    executable: Path
    variables: Mapping[str, str]
    on_gpu: bool
    seconds: float
    """The time limit for each subprocess."""
    follow_wrapped: bool = False
    """Whether a call is held against the function behind a decorator, though that may take other arguments."""

    def run_kernel(self, family: Family) -> Probe:
        """Run a small kernel with a family's framework. A family whose row names no `probe` is only imported."""
        logger.debug("running %s to import %s, for at most %g seconds", self.executable, family.module, self.seconds)
        return self._probe(_KERNELS[family.probe] if family.probe else _IMPORT_ONLY, module=family.module)

    def import_each(self, names: Sequence[str], maybe_scripts: Sequence[str] = ()) -> dict[str, Probe]:
        """Import modules, or names in them such as `jax.lax.scan`, in one process, and return the result for each.

        Of a call, such as `jax.jit(..., backend=...)`, the arguments are held against the signature, and none is made.
        Those whose top-level module does not exist are left out, and so are those that come after a crash. One of the
        `maybe_scripts` is imported only if it is a package, since a lone module may start a job.
        """
        answer = self._probe(_IMPORTS, names=names, maybe_scripts=maybe_scripts, follow_wrapped=self.follow_wrapped)
        failures, unfinished = dict(answer.facts.get("failures", {})), answer.facts.get("importing")
        if answer.error or unfinished:
            failures[unfinished or names[0]] = {"error": answer.error or "it ended Python"}
            names = names[: names.index(unfinished or names[0]) + 1]
        return {name: Probe(failures.get(name, {})) for name in names if name not in answer.facts.get("absent", ())}

    def with_first_on_path(self, directory: Path) -> Prober:
        """Return a prober for which the packages in this directory hide the environment's own."""
        path = os.pathsep.join(filter(None, [str(directory), self.variables.get("PYTHONPATH")]))
        return self._replace(variables={**self.variables, "PYTHONPATH": path})

    def _probe(self, body: str, **given: object) -> Probe:
        script = _FRAME.replace("BODY", body.strip("\n"))
        # In the user's directory, a file could stand in for the framework, and an import could write over another.
        with tempfile.TemporaryDirectory(prefix="rocmpin-", ignore_cleanup_errors=True) as directory:
            status, stdout, stderr = self._run(directory, script, json.dumps({"on_gpu": self.on_gpu, **given}))
        logger.debug("the probe ended with status %s", status)
        facts = json.loads(stdout.rpartition(_MARK)[2].partition("\n")[0]) if _MARK in stdout else {}
        if status is None:
            facts["error"] = f"it did not finish within {self.seconds:g} seconds"
        elif status:
            end = f"with status {status}" if status > 0 else f"by a signal ({signal.strsignal(-status)})"
            facts["error"] = f"Python ended {end}: {stderr.strip()[-300:]}".removesuffix(": ")
        return Probe(facts, stderr)

    def _run(self, directory: str, script: str, given: str) -> tuple[int | None, str, str]:
        """Run Python, and return its status, stdout and stderr. The status is None if it ran out of time.

        What the script started is ended too, as it may hold the GPU.
        """
        # With a plugin and no GPU, JAX fails unless it is told to use the CPU.
        platform = {} if self.on_gpu else {"JAX_PLATFORMS": "cpu"}
        with subprocess.Popen(
            [str(self.executable), "-c", script],
            env={**self.variables, **platform},
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(given, timeout=self.seconds)
            except subprocess.TimeoutExpired as expired:
                return None, os.fsdecode(expired.stdout or b""), os.fsdecode(expired.stderr or b"")
            finally:
                THIS_SYSTEM.kill_session(process)
        return process.returncode, stdout, stderr


class Probe(NamedTuple):
    """What a script found, as far as it got. A crash or a hang is an `error` too."""

    facts: Mapping[str, Any]
    """The facts as the script printed them, fit for JSON."""
    log: str = ""
    """The script's standard error."""

    @property
    def error(self) -> str | None:
        return self.facts.get("error")

    @property
    def files(self) -> Sequence[str]:
        """The files that a failed import went through, and last that of a module which lacked what was asked of it."""
        return tuple(self.facts.get("files", ()))

    @property
    def is_lacking(self) -> bool:
        """Whether an import failed for want of that very name or argument, in a module that loaded."""
        return "is_lacking" in self.facts

    @property
    def missing_module(self) -> str | None:
        """The top-level module that something on an import's way needed, and that is not installed."""
        return self.facts.get("missing_module")

    @property
    def missing_name(self) -> str | None:
        """The dotted name that something on an import's way took from a module which lacks it."""
        found = next(filter(None, (pattern.search(self.error or "") for pattern in _NAME_IS_MISSING)), None)
        return f"{found['module']}.{found['name']}" if found else None

    @property
    def devices(self) -> Sequence[str] | None:
        """The devices that it saw, each as `platform: model`. None if they were not asked for."""
        return self.facts.get("devices")

    @property
    def triton_loads(self) -> bool | None:
        """Whether Triton could be loaded. None if that was not tried."""
        return self.facts.get("triton")

    @property
    def sees_a_gpu(self) -> bool:
        return any(not device.startswith("cpu") for device in self.devices or ())

    @property
    def ran_on(self) -> str | None:
        """Where the kernel gave the right result: `cpu`, a target such as `gfx1100`, or else `gpu`."""
        return self.facts.get("ran_on")


class Probes(NamedTuple):
    """The results of probing an environment."""

    kernels: Mapping[str, Probe] = {}
    """The result of running a kernel, by family."""
    imports: Mapping[str, Probe] = {}
    """The result of importing each package, by its name."""
    findings: tuple[Finding, ...] = ()
    successes: tuple[str, ...] = ()
    """What worked, in words such as `JAX 0.10.0 ran on gfx1100`. The frameworks come last."""
    names_found: tuple[str, ...] = ()
    """The modules, and the names in them, that were imported."""
    cure: tuple[Requirement, ...] = ()
    """The releases that end the failures which the code is sure to meet, if nothing that was asked is against them."""

    def to_json(self) -> dict[str, Any]:
        return {
            "probes": {family: dict(answer.facts) for family, answer in self.kernels.items()},
            "imports": {name: answer.error for name, answer in self.imports.items()},
        }
