"""A made-up machine with a real ROCm: run commands on it, as its user would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from rocmpin.matrix import load_matrix
from support.hosts import write
from support.rocm.debian import HOME
from support.rocm.topology import write_machine

_HERE = Path(__file__).parent
_CHECKOUT = _HERE.parents[2]
_DRIVER = "/usr/local/lib/libkfd.so"
_FOR_THE_MOCK = {"HSA_USERPTR_FOR_PAGED_MEM": "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_VENDORS = [source for source in load_matrix().sources.values() if not source.is_main]
_ONLY_THE_MAIN_INDEX = {
    "ROCMPIN_SKIP_SOURCE": " ".join(source.id for source in _VENDORS),
    # Should one be asked all the same, that ends at a local port which nothing listens on.
    "ROCMPIN_MIRROR": " ".join(f"{source.url.partition('{')[0]}=http://127.0.0.1:9/" for source in _VENDORS),
}
_FOR_THE_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs")
_DEBIAN_LACKS = (
    r"lib(roctracer|rocprofiler-sdk|rocm_smi64|amd_smi|rccl|rocprofiler-register|hipsparselt|rocm_sysdeps|amd_comgr)"
)
"""The only libraries that may be stood in for. Debian has no package of them, or one under another soname."""


class Machine:
    def __init__(self, root, gpus, directory):
        """Commands run in `directory`, which is the same inside and outside."""
        self.root, self.directory = root, directory
        self._files, self._kernel_log = directory / "machine", directory / "kernels"
        self._stand_ins = directory / "stand-ins"
        self._stand_ins.mkdir(parents=True, exist_ok=True)
        self.plug_in(*gpus)
        self._build_driver()

    def plug_in(self, *gpus):
        """In the place of those that it has."""
        shutil.rmtree(self._files, ignore_errors=True)
        write_machine(self._files, gpus)
        (self._files / "dev").mkdir(exist_ok=True)

    def _build_driver(self):
        driver, source = self.root / _DRIVER.lstrip("/"), _HERE / "kfd.c"
        if not driver.exists() or driver.stat().st_mtime < source.stat().st_mtime:
            # The kernel's header includes libdrm's, and only for the integer types.
            write(self.directory / "include/drm/drm.h", "#include <linux/types.h>\n")
            options = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror", "-Iinclude", "-pthread"]
            self.check("gcc", *options, "-o", _DRIVER, source, LD_PRELOAD="")

    def run(self, *command, **variables):
        """Gives the finished process. Only the variables that reach the index come along from outside."""
        inherited = {name: value for name, value in os.environ.items() if re.match(r"(?i)PIP_|SSL_|.*_PROXY$", name)}
        own = {
            "PATH": "/usr/sbin:/usr/bin",
            "HOME": self.directory,
            "ROCMPIN_CACHE_DIR": HOME / "cache",
            **_FOR_THE_MOCK,
        }
        own |= {"LD_PRELOAD": _DRIVER, "LD_LIBRARY_PATH": self._stand_ins, "MOCK_KERNEL_LOG": self._kernel_log}
        settings = [f"{name}={value}" for name, value in (inherited | _ONLY_THE_MAIN_INDEX | own | variables).items()]
        (HOME / "cache").mkdir(exist_ok=True)
        shared = [*_FOR_THE_NETWORK, *python_prefixes(), sys.prefix, _CHECKOUT, HOME / "cache", self.directory]
        words = ["unshare", "--mount", _HERE / "enter", self.root, self._files, *shared, "--", "env", "-i", *settings]
        self._kernel_log.write_text("")
        return subprocess.run(
            list(map(str, [*words, *command])),
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1200,
        )

    def check(self, *command, **variables):
        """Gives its output."""
        done = self.run(*command, **variables)
        assert done.returncode == 0, f"{done.stdout[-3000:]}{done.stderr[-3000:]}"
        return done.stdout

    def rocmpin(self, line, *arguments, **variables):
        return self.run(sys.executable, "-m", "rocmpin", *line.split(), *arguments, **variables)

    @property
    def kernels_dispatched(self):
        """By the last command."""
        return self._kernel_log.stat().st_size

    def add_development_link(self, name):
        """Give a library its name without a version, as its `-dev` package would."""
        versioned = min((self.root / "usr/lib/x86_64-linux-gnu").glob(f"{name}.*"))
        (self._stand_ins / name).symlink_to(Path("/", versioned.relative_to(self.root)))

    def stand_in_for_what_debian_lacks(self, library):
        """Make each such library that this one links, with functions that all fail. Gives their sonames."""
        for soname in re.findall(r"(\S+\.so) => not found", self.run("ldd", library).stdout):
            self.add_development_link(soname)
        report = self.run("ldd", "-r", library).stdout
        sonames = sorted(
            name for name in set(re.findall(r"(\S+) => not found", report)) if re.match(_DEBIAN_LACKS, name)
        )
        undefined = set(re.findall(r"undefined symbol: (\w+)", report))
        functions = [name for name in undefined if not name.startswith(("hip", "numa_", "amdgpu_", "drm", "Py", "_Py"))]
        for soname in sonames:
            self.stand_in(soname, functions)
        return sonames

    def stand_in(self, soname, functions, version=None):
        source = write(
            self.directory / "failing.c", "".join(f"int {name}(void) {{ return 1; }}\n" for name in functions)
        )
        options = []
        if system := re.fullmatch(r"librocm_sysdeps_(.+)", soname):  # the SDK's name for its copy of a system library
            options = ["-Wl,--no-as-needed", f"-l:lib{system[1]}"]
        elif version:
            versions = write(self.directory / "versions", f"{version} {{ global: *; }};")
            options = [f"-Wl,--version-script={versions}"]
        self.check("gcc", "-shared", "-fPIC", "-w", "-o", self._stand_ins / soname, source, *options)


def python_for_jax():
    """Python 3.12 is the one that every JAX plugin has a wheel for. None if there is none."""
    if sys.version_info[:2] == (3, 12):
        return Path(sys.base_prefix, "bin/python3.12")
    named = os.environ.get("TEST_ROCM_PYTHON")
    return Path(named) if named else None


def python_prefixes():
    """Each is shown in the root at its own path, so none may be /usr."""
    python = python_for_jax()
    return dict.fromkeys([Path(sys.base_prefix), *([python.resolve().parents[1]] if python else [])])
