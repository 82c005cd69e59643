"""The main index, PyTorch's, AMD's and GitHub's releases, in their own shapes, with stand-in wheels.

Which builds exist is read from the matrix. How each host behaves is written here: PyTorch's is HTML
only, says 403 for what it lacks, lists every Triton in every folder, keeps some files on a second
host and some without a hash; AMD's flat listings have no hashes at all; `rocm` is only an sdist.
"""

from functools import cache, partial

from packaging.version import Version

from rocmpin.matrix import Build, Part, Runtime, load_matrix
from rocmpin.target import PYTHONS
from support.elf import shared_object
from support.server import Reply, Server, anchor, html_page, json_page
from support.stack_sources import STACK_HOSTS, STANDALONE_ADD_ONS, stack_page
from support.wheels import sdist, wheel

MATRIX = load_matrix()
HOSTS = (
    "download.pytorch.org",
    "download-r2.pytorch.org",
    "repo.radeon.com",
    "repo.amd.com",
    "stable.repo.amd.com",
    "github.com",
    *STACK_HOSTS,
)
DEVICES = ("gfx90a", "gfx942", "gfx1100")
_SDKS = {
    "whl/rocm7.14": "7.14.0",
    "whl/rocm10.0": "10.0.0",
    "rocm/whl-multi-arch": "7.14.0",
    "rocm/whl-next": "10.0.0 10.1.0 10.2.0",
}
_ORDINARY = {
    "numpy": [("1.24.4", ">=3.8"), ("1.26.4", ">=3.9"), ("2.2.6", ">=3.10")],
    "scipy": [("1.12.0", ">=3.9", "numpy<1.29"), ("1.15.3", ">=3.10", "numpy>=1.23.5")],
    "filelock": [("3.16.1", None)],
    "nvidia-cublas-cu12": [("12.1.3.1", None)],
    "flax": [
        ("0.8.0", None, "jax>=0.4.19"),
        ("0.10.4", None, "jax>=0.4.27"),
        ("0.10.6", None, "jax>=0.5.1"),
        ("0.12.0", None, "jax>=0.7.1"),
    ],
    "faiss-gpu": [("1.15.1", None, "nvidia-cublas-cu12")],
    # Add-ons have these beside the releases that the matrix lists.
    "bitsandbytes": [("0.44.1", None, "torch"), ("0.48.2", None, "torch>=2.3,<3")],
    "xformers": [
        ("0.0.27", None, "torch==2.3.1"),
        ("0.0.28.post1", None, "torch==2.4.1"),
        ("0.0.32.post2", None, "torch==2.8.0"),
        ("0.0.33.post2", None, "torch==2.9.1"),
        ("0.0.35", None, "torch>=2.10"),
    ],
    "torchcodec": [("0.0.3", None), ("0.11.0", None), ("0.17.0", None)],
    "amdsmi": [("6.2.4", None), ("6.4.0", None), ("6.4.4", None)],
    "nvidia-ml-py": [("12.555.43", None), ("13.620.70", None)],
    "pynvml": [("13.0.1", None, "nvidia-ml-py>=12")],
    "nvidia-nccl-cu13": [("2.28.9", None)],
    "xgboost": [("3.4.1", None, "nvidia-nccl-cu13")],
    "xgboost-cpu": [("3.2.0", None)],
    "trainer": [("1.0", None, "xformers", "torch<2.11")],
    **STANDALONE_ADD_ONS,
    "timm": [("1.0.0", None, "torch", "torchvision")],
    "jax-triton": [
        ("0.2.0", ">=3.10", "jax>=0.4.34", "triton>=3.1"),
        ("0.3.0", ">=3.10", "jax>=0.6.0", "triton>=3.3"),
        ("0.3.1", ">=3.11", "jax>=0.8.2", "triton>=3.6"),
        ("0.4.1", ">=3.12", "jax>=0.11.0", "triton>=3.7"),
    ],
}
_SDISTS = {"flash-attn": [("2.8.3", "torch")]}


def _contents(build):
    name, row, role = build.name, build.row, MATRIX.slot(build.name)
    folder = "triton" if role == "triton" else name.replace("-", "_")
    files = {
        f"{folder}/__init__.py": f"BUILD = {f'{build} from {row.source}'!r}\n",
        f"{folder}/only_in_{name.replace('-', '_')}.py": "",
    }
    hip = row.hip or (row.built_for and MATRIX.hip_major(row.built_for))
    if row.runtime is Runtime.HOST and role in ("jax-plugin", "jax-pjrt", "jaxlib", "torch"):
        needed = row.sonames or [f"libamdhip64.so.{hip or MATRIX.package(name).hip}"]
        # The main index's plugins for a ROCm with a pip SDK have this run path. AMD's own are assumed to.
        series = MATRIX.series_of(row.built_for)
        rpath = "$ORIGIN/../_rocm_sdk_core/lib" if role.startswith("jax-") and series and series.sdk_source else None
        files[f"{folder}/_kernels.so"] = shared_object(None, needed, gfx=row.gfx, rpath=rpath, calls=["hipInit"])
    elif row.runtime is Runtime.BUNDLED and role in ("torch", "triton"):
        place = "torch/lib" if role == "torch" else "triton/third_party/hip/lib"
        files[f"{place}/libamdhip64.so"] = shared_object(f"libamdhip64.so.{hip}")
        files[f"{place}/libhsa-runtime64.so"] = shared_object("libhsa-runtime64.so.1")
        files[f"{place}/libkernels.so"] = shared_object(None, ["libamdhip64.so"], rpath="$ORIGIN", calls=["hipInit"])
    return files


def _requirements(build):
    name, row, role = build.name, build.row, MATRIX.slot(build.name)
    requires = list(build.requires)
    if role == "jax":
        requires += ["numpy", "scipy"]
    elif role == "torch":
        requires += ["filelock", *(["triton", "nvidia-cublas-cu12"] if row.runtime is Runtime.CUDA else [])]
        requires += [f"triton==3.6.0+{build.version.local}"] if row.source.startswith("amd") else []
        if MATRIX.sources[row.source].device_extras:
            sdk = str(row.built_for)
            requires += [
                f"{part}-device-{gfx}=={version}; extra == 'device-{gfx}'"
                for gfx in DEVICES
                for part, version in (("amd-torch", build.version), ("rocm-sdk", sdk))
            ]
    elif role in ("torchvision", "torchaudio") and not requires:
        torch = Version(row.packages["torch"].public)
        requires += [
            f"torch>={torch.major}.11" if torch >= Version("2.11") and name == "torchaudio" else f"torch=={torch}"
        ]
    return requires


def stand_ins(build):
    row, role = build.row, MATRIX.slot(build.name)
    platform = "manylinux_2_28_x86_64" if role.startswith("jax") or row.source == "pypi" else "linux_x86_64"
    if row.glibc and MATRIX.is_add_on(build.name):
        platform = f"manylinux_2_{row.glibc[1]}_x86_64"
    if role in ("jax", "jax-pjrt") or MATRIX.part(build.name) is Part.SDK:
        tags = ["py3-none-any" if role != "jax-pjrt" else f"py3-none-{platform}"]
    else:
        pythons = [f"3{python[1]}" for python in PYTHONS if not row.python or python in row.python]
        tags = [(row.tag or f"cp{{py}}-cp{{py}}-{platform}").replace("{py}", python) for python in pythons]
    return [
        wheel(build.name, str(build.version), _requirements(build), tag=tag, files=_contents(build), yanked=row.yanked)
        for tag in tags
    ]


@cache
def _built(source, channel, name):
    rows = [row for row in MATRIX.build_rows if row.source == source and row.channel in (channel, "")]
    builds = {
        str(version): Build(package, version, row)
        for row in rows
        for package, version in row.packages.items()
        if package == name
    }
    return [file for build in builds.values() for file in stand_ins(build)]


@cache
def main_files(name):
    ordinary = [
        wheel(name, version, requires, requires_python=python) for version, python, *requires in _ORDINARY.get(name, ())
    ]
    sources = [sdist(name, version, requires) for version, *requires in _SDISTS.get(name, ())]
    return [*ordinary, *sources, *_built("pypi", "", name)]


@cache
def _sdk_files(place, name):
    family = place.rpartition("/")[2].lower() if place.startswith("rocm/whl/") else ""
    files = []
    for version in _SDKS.get(place, "7.10.0 7.13.0" if family else "").split():
        libraries = f"rocm-sdk-libraries-{family}".rstrip("-")
        parts = ["rocm-sdk-core", libraries, *(f"rocm-sdk-device-{gfx}" for gfx in DEVICES if not family)]
        torches = [b.version for b in MATRIX.builds("torch") if b.version.local == f"rocm{version}"]
        if name == "rocm":
            extras = {"libraries": libraries} | {
                f"device-{gfx}": f"rocm-sdk-device-{gfx}" for gfx in DEVICES if not family
            }
            requires = [f"{part}=={version}; extra == '{extra}'" for extra, part in extras.items()]
            files.append(
                sdist(
                    "rocm", version, [f"rocm-sdk-core=={version}", *requires], needs_variable="ROCM_SDK_TARGET_FAMILY"
                )
            )
        elif name in parts:
            core = {
                "_rocm_sdk_core/lib/libamdhip64.so.7": shared_object("libamdhip64.so.7"),
                "_rocm_sdk_core/lib/llvm/bin/ld.lld": "",
            }
            contents = core if name == parts[0] else None
            files.append(wheel(name, version, tag="py3-none-linux_x86_64", files=contents))
        elif name == "triton":
            files.append(wheel(name, f"3.6.0+rocm{version}", tag="py3-none-linux_x86_64"))
        elif name.removeprefix("amd-torch-device-") in DEVICES:
            files += [wheel(name, str(torch), tag="py3-none-linux_x86_64") for torch in torches]
    return files


class Replica(Server):
    def __init__(self):
        super().__init__()
        self.simple = f"{self.url}/simple/"
        self.mirrors = [f"https://{host}={self.url}/{host}" for host in HOSTS]
        self.down = set()
        self._files = {}
        self.fallback = self._answer

    def reset(self):
        self.down.clear()
        self.routes.clear()
        self.requests.clear()

    def _answer(self, path):
        host, _, rest = path[1:].partition("/")
        if host in self.down:
            return Reply(status=503)
        if host == "whl":  # where pip and uv take a root-relative link of the mirror's to lead
            host, rest = "download.pytorch.org", path[1:]
        place, _, last = rest.rstrip("/").rpartition("/")
        if host == "github.com":
            self._release(place)
        if not path.endswith("/"):
            file = self._files.get((host, place, last.removesuffix(".metadata")))
            return Reply(file.metadata if last.endswith(".metadata") else file.data) if file else self._absent(host)
        pages = {"simple": self._main, "download.pytorch.org": self._pytorch, "repo.radeon.com": self._radeon}
        pages |= dict.fromkeys(STACK_HOSTS, partial(stack_page, self._serve, _built, _sdk_files))
        return pages.get(host, self._amd)(host, place, last) or self._absent(host)

    def _absent(self, host):
        return Reply(status=403 if "pytorch" in host else 404)

    def _serve(self, host, place, files):
        self._files |= {(host, place, file.filename): file for file in files}
        return files

    def _main(self, host, place, name):
        files = self._serve("files", "", main_files(name))
        return files and json_page(files, "/files/")

    def _pytorch(self, host, place, name):
        channel = place.removeprefix("whl/")
        if not any(row.channel == channel for row in MATRIX.build_rows if row.source == "pytorch"):
            return None
        if sdk := self._serve(
            "repo.amd.com", "rocm/whl-multi-arch", _sdk_files(place, name) if name.startswith("rocm") else []
        ):
            return html_page(anchor(file, f"{self.url}/repo.amd.com/rocm/whl-multi-arch/") for file in sdk)
        anchors, folder = [], "whl" if "triton" in name else place
        for file in _built("pytorch", channel, name):
            moved = name in ("torchvision", "torchaudio")
            self._serve("download-r2.pytorch.org" if moved else host, folder, [file])
            prefix = f"https://download-r2.pytorch.org/{folder}/" if moved else f"/{folder}/"
            anchors.append(
                anchor(file, prefix, hashed="rocm-3.6.0" not in file.filename, metadata=channel >= "rocm6.2")
            )
        return anchors and html_page(anchors)

    def _radeon(self, host, place, channel):
        names = {
            name
            for row in MATRIX.build_rows
            if (row.source, row.channel) == ("radeon", channel)
            for name in row.packages
        }
        files = self._serve(
            host, f"{place}/{channel}", [file for name in sorted(names) for file in _built("radeon", channel, name)]
        )
        return files and html_page(['<a href="../">../</a>', *(anchor(file, "", hashed=False) for file in files)])

    def _amd(self, host, place, name):
        source = {"rocm/whl-multi-arch": "amd-multi-arch", "rocm/whl-next": "amd-stable"}.get(place, "amd-family")
        files = self._serve(host, place, [*_built(source, "", name), *_sdk_files(place, name)])
        return files and html_page(anchor(file, "../") for file in files)

    def _release(self, place):
        origin = MATRIX.locate(f"https://github.com/{place}/")
        if origin:
            self._serve("github.com", place, _built(origin.source.id, origin.channel, "jaxlib"))
