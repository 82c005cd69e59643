"""A project that stands in for a GPU extension: it writes down what its build is told, and gives a real ELF file."""

import json
import tempfile
from pathlib import Path

from support import elf
from support.hosts import rocm_tree, write
from support.projects import project
from support.wheels import sdist

AS_TOLD = "as the build is told"
_BACKEND = """
import importlib.metadata

def version_of(name):
    return next((dist.version for dist in importlib.metadata.distributions(name=name)), None)

def compile_kernels(settings):
    options = json.load(open("options.json"))
    told = dict(variables=dict(os.environ), settings=settings, found_leftovers=os.path.exists("build"))
    with open(options["log"], "a") as log:
        print(json.dumps(told | {name: version_of(name) for name in ("torch", "helper")}), file=log)
    os.makedirs("build", exist_ok=True)
    if options["gpus"] is None:
        return {}
    from elf import shared_object
    gpus = os.environ.get("PYTORCH_ROCM_ARCH", "gfx906") if options["as_told"] else options["gpus"]
    return {"kernels/_C.so": shared_object(gfx=gpus.split(";") if gpus else ())}

def build_wheel(directory, config_settings=None, metadata_directory=None):
    return build(directory, compile_kernels(config_settings))

def build_editable(directory, config_settings=None, metadata_directory=None):
    os.makedirs("kernels", exist_ok=True)
    for path, data in compile_kernels(config_settings).items():
        open(path, "wb").write(data)
    return build(directory, {"kernels.pth": os.getcwd() + "\\n"})
"""


def extension(directory, log, *, uses_torch=True, gpus=AS_TOLD, requires=(), **options):
    """With `gpus` None it has no binary, and with "" one for the CPU."""
    directory = project(directory, "kernels", requires, **options)
    write(directory / "backend.py", (directory / "backend.py").read_text() + _BACKEND)
    write(directory / "elf.py", Path(elf.__file__).read_text())
    write(directory / "options.json", json.dumps({"log": str(log), "gpus": gpus, "as_told": gpus == AS_TOLD}))
    if uses_torch:
        write(directory / "setup.py", "from torch.utils.cpp_extension import CUDAExtension\n")
    return directory


def extension_sdist(log, **options):
    with tempfile.TemporaryDirectory() as directory:
        files = [path for path in extension(directory, log, **options).iterdir() if path.is_file()]
        return sdist("kernels", "1.0", members={path.name: path.read_bytes() for path in files})


def rocm_with_compiler(sysroot):
    root = rocm_tree(sysroot / "opt/rocm-6.4.0", "6.4.0")
    write(root / "bin/hipcc")
    return root
