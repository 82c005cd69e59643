"""The main index, PyTorch's, AMD's and GitHub's releases, in their own shapes, with stand-in wheels.

It serves the files of observed.toml as they were seen, whatever the matrix says. What only the matrix
knows is filled in from its rows. How each host behaves is written here: PyTorch's is HTML only, says 403
for what it lacks, lists every Triton in every directory and keeps some files on a second host; repo.amd.com
and AMD's flat listings have no hashes at all; `rocm` is only an sdist.
A test makes it disagree with the matrix through `remove` and `add`.
"""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from rocmpin.hook.system import WINDOWS
from rocmpin.matrix import Build, Part, Runtime, load_matrix
from rocmpin.target import PYTHONS, Release
from support.elf import shared_object
from support.observed import OBSERVED, seen_on
from support.server import Reply, Server, anchor, html_page, json_page
from support.stack_sources import STACK_HOSTS, STANDALONE_ADD_ONS, port_files, stack_page
from support.wheels import File, sdist, wheel

MATRIX, ON_WINDOWS = load_matrix(), load_matrix(system=WINDOWS)
HOSTS = (
    "download.pytorch.org",
    "download-r2.pytorch.org",
    "repo.radeon.com",
    "repo.amd.com",
    "stable.repo.amd.com",
    "rocm.nightlies.amd.com",
    "github.com",
    *STACK_HOSTS,
)
DEVICES = ("gfx90a", "gfx942", "gfx1100", "gfx1102")
"""The GPUs whose device wheels are filled in for every SDK."""
_SHARED_KERNELS = {"gfx1151": "gfx115x", "gfx1200": "gfx12-0", "gfx1201": "gfx12-0"}
_MULTI_ARCH = "https://repo.amd.com/rocm/whl-multi-arch/"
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
    "rocm-bootstrap": [("0.3.0", None)],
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
_SDISTS = {
    "flash-attn": [("2.6.3", "torch"), ("2.8.3", "torch")],
    "llama-cpp-python": [("0.3.9", "numpy"), ("0.3.31", "numpy")],
    "mamba-ssm": [("2.3.2.post1", "torch", "quack-kernels", "triton>=3.5")],
    "torch-scatter": [("2.1.0",), ("2.1.2",)],
}


class Offer(NamedTuple):
    """A file as a page links to it."""

    file: File
    directory: str
    hashed: bool


# Filled in: what follows from the matrix's rows, and from the way in which the observed builds are made.


def _contents(build):
    name, row, role = build.name, build.row, MATRIX.slot(build.name)
    directory = "triton" if role == "triton" else name.replace("-", "_")
    files = {
        f"{directory}/__init__.py": f"BUILD = {f'{build} from {row.source}'!r}\n",
        f"{directory}/only_in_{name.replace('-', '_')}.py": "",
    }
    hip = row.hip or (row.built_for and MATRIX.hip_major(row.built_for))
    if row.runtime is Runtime.HOST and role in ("jax-plugin", "jax-pjrt", "jaxlib", "torch"):
        needed = row.sonames or [f"libamdhip64.so.{hip or MATRIX.package(name).hip}"]
        # The main index's plugins for a ROCm with a pip SDK have this run path. AMD's own are assumed to.
        series = MATRIX.series_of(row.built_for)
        rpath = "$ORIGIN/../_rocm_sdk_core/lib" if role.startswith("jax-") and series and series.sdk_source else None
        files[f"{directory}/_kernels.so"] = shared_object(None, needed, gfx=row.gfx, rpath=rpath, calls=["hipInit"])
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
        if row.source.startswith("amd") and not any(text.startswith("triton") for text in requires):
            requires += [f"triton=={_triton_beside(build)}"]
    elif role in ("torchvision", "torchaudio") and not requires:
        torch = Version(row.packages["torch"].public)
        requires += [
            f"torch>={torch.major}.11" if torch >= Version("2.11") and name == "torchaudio" else f"torch=={torch}"
        ]
    if role in ("torch", "torchvision") and MATRIX.sources[row.source].device_extras:
        requires += ["rocm-bootstrap", *_device_extras(name, build.version)]
    return requires


def _triton_beside(torch):
    """The one that was seen in the same file as this torch, or else a made-up one."""
    files = [seen.seen_in for seen in OBSERVED if (seen.name, seen.version) == (torch.name, torch.version)]
    seen_with_it = (seen.version for seen in OBSERVED if seen.name == "triton" and seen.seen_in in files)
    return next(seen_with_it, f"3.6.0+{torch.version.local}")


def _devices(sdk):
    prefix = "rocm-sdk-device-"
    seen = [build.name for build in OBSERVED if build.name.startswith(prefix) and str(build.version) == sdk]
    return [*DEVICES, *(name.removeprefix(prefix) for name in seen)]


def _sdk_of(version):
    return version.local.removeprefix("rocm")


def _device_extras(name, version):
    """Some of torch's kernels are in a wheel for the GPU's family."""
    return [
        f"amd-{name}-device-{kernels}=={version}; extra == 'device-{gfx}'"
        for gfx in _devices(_sdk_of(version))
        for kernels in filter(None, [gfx, name == "torch" and _SHARED_KERNELS.get(gfx)])
    ]


def stand_ins(build, requires):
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
        wheel(build.name, str(build.version), requires, tag=tag, files=_contents(build), yanked=row.yanked)
        for tag in tags
    ]


def _builds(source, channel, name):
    rows = [row for row in MATRIX.build_rows if row.source == source and row.channel in (channel, "")]
    return {row.packages[name]: Build(name, row.packages[name], row) for row in rows if name in row.packages}


@cache
def _built(source, channel, name):
    builds = _builds(source, channel, name).values()
    return [file for build in builds for file in stand_ins(build, _requirements(build))]


@cache
def main_files(name):
    ordinary = [
        wheel(name, version, requires, requires_python=python) for version, python, *requires in _ORDINARY.get(name, ())
    ]
    sources = [sdist(name, version, requires) for version, *requires in _SDISTS.get(name, ())]
    if name == "jaxlib":  # which runs on the CPU under Windows
        ordinary.append(wheel(name, "0.10.0", tag="cp312-cp312-win_amd64"))
    return [*ordinary, *sources, *_built("pypi", "", name), *_built_for_windows("pypi", name)]


def _family_of(place):
    return place.rpartition("/")[2].lower() if place.startswith(("rocm/whl/", "v2/")) else ""


def _sdk_requirements(place, name, version):
    if name == "rocm":
        family = _family_of(place)
        extras = {"libraries": f"rocm-sdk-libraries-{family}".rstrip("-"), "profiler": "rocm-profiler"}
        extras["devel"] = "rocm-sdk-devel"
        extras["invented"] = "rocm-sdk-invented"  # as a release that is newer than the matrix may have
        extras |= {f"device-{gfx}": f"rocm-sdk-device-{gfx}" for gfx in _devices(str(version)) if not family}
        return [
            f"rocm-sdk-core=={version}",
            *(f"{part}=={version}; extra == '{extra}'" for extra, part in extras.items()),
        ]
    owner, _, gfx = name.removeprefix("amd-").partition("-device-")
    if not gfx:
        return []
    if owner == "rocm-sdk":
        return [f"rocm-sdk-libraries=={version}"]
    is_for_a_family = gfx in _SHARED_KERNELS.values()
    return [f"{owner}=={version}", *([] if is_for_a_family else [f"rocm-sdk-device-{gfx}=={_sdk_of(version)}"])]


def _sdk_sonames(version):
    """The HIP runtime, and whatever the JAX plugins that fit this release are known to link."""
    rocm = Release(Version(str(version)).release[:2])
    builds = [build for role in ("jax-plugin", "jax-pjrt") for build in MATRIX.builds_in(MATRIX.roles[role])]
    rows = [build.row for build in builds if build.row.fits(rocm)]
    return sorted({"libamdhip64.so.7", *(soname for row in rows for soname in row.sonames)})


def _sdk_file(name, version, requires, tag="py3-none-linux_x86_64"):
    if name == "rocm":
        return sdist(name, str(version), requires, needs_variable="ROCM_SDK_TARGET_FAMILY")
    core = {
        **{f"_rocm_sdk_core/lib/{soname}": shared_object(soname) for soname in _sdk_sonames(version)},
        "_rocm_sdk_core/lib/llvm/bin/ld.lld": "",
    }
    return wheel(name, str(version), requires, tag=tag, files=core if name == "rocm-sdk-core" else None)


def _sdk_versions(place, sdk, name, matrix=MATRIX):
    """What an index has of a package for one release of the SDK."""
    family = _family_of(place)
    devices = [] if family else _devices(sdk)
    libraries = f"rocm-sdk-libraries-{family}".rstrip("-")
    optional = ("rocm-profiler", "rocm-sdk-devel", "rocm-sdk-invented", *(f"rocm-sdk-device-{gfx}" for gfx in devices))
    if name in ("rocm", "rocm-sdk-core", libraries, *optional):
        return [Version(sdk)]
    if name == "triton":
        return [Version(f"3.6.0+rocm{sdk}")]
    owner, _, gfx = name.removeprefix("amd-").partition("-device-")
    if gfx and gfx in (*devices, *map(_SHARED_KERNELS.get, devices)):
        return sorted({build.version for build in matrix.builds(owner) if build.version.local == f"rocm{sdk}"})
    return []


@cache
def _sdk_files(place, name):
    sdks = _SDKS.get(place, "7.10.0 7.13.0" if place.startswith("rocm/whl/") else "").split()
    versions = [version for sdk in sdks for version in _sdk_versions(place, sdk, name)]
    return [_sdk_file(name, version, _sdk_requirements(place, name, version)) for version in versions]


# For Windows. As is reported of AMD's index, the metadata file beside such a torch is that of Linux's.


def _windows_file(name, version, requires, tag="py3-none-win_amd64", files=None):
    return wheel(name, str(version), requires, tag=tag, files=files)


@cache
def _built_for_windows(source, name):
    files = []
    for build in ON_WINDOWS.builds(name):
        if build.row.source != source or build.row in MATRIX.build_rows:
            continue
        requires, role = list(build.requires), ON_WINDOWS.slot(name)
        if role in ("torchvision", "torchaudio"):
            requires.append(f"torch=={build.row.packages['torch']}")
        if role in ("torch", "torchvision"):
            requires += ["filelock", *_device_extras(name, build.version)]
        contents = {f"{role}/__init__.py": f"BUILD = {f'{build} for Windows'!r}\n"}
        for python in (f"cp3{python[1]}" for python in PYTHONS if not build.row.lacks_python(python)):
            file = _windows_file(name, build.version, requires, f"{python}-{python}-win_amd64", contents)
            if role == "torch":
                file = replace(file, metadata=_windows_file(name, build.version, [*requires, "triton"]).metadata)
            files.append(file)
    return files


@cache
def _sdk_files_for_windows(place, name):
    sdks = _SDKS.get(place, "").split() if place.startswith("rocm/") and name not in ("rocm", "triton") else []
    versions = [version for sdk in sdks for version in _sdk_versions(place, sdk, name, ON_WINDOWS)]
    return [_windows_file(name, version, _sdk_requirements(place, name, version)) for version in versions]


# Observed: the URLs, tags, hashes and dependencies are the list's. A row gives only what is inside a wheel.


def _observed_requirements(seen, assumed):
    """A lock has only the extras that its project uses. Of ordinary projects, the main index here has only a few."""
    if seen.requires is None:
        return assumed
    kept = [text for text in seen.requires if _is_served(Requirement(text).name)]
    return [*kept, *(text for text in assumed if "extra == 'device-" in text and text not in kept)]


def _is_served(name):
    return name in _ORDINARY or MATRIX.is_managed(name)


def _observed_offers(seen):
    """Its files, and after them those for the Pythons that only its row has, which are made to match."""
    origin, place = MATRIX.locate(seen.index), seen.index.split("/", 3)[3].rstrip("/")
    build = _builds(origin.source.id, origin.channel, seen.name).get(seen.version)
    assumed = _requirements(build) if build else _sdk_requirements(place, seen.name, seen.version)
    requires = _observed_requirements(seen, assumed)

    def stand_in(tag):
        if build:
            return wheel(seen.name, str(seen.version), requires, tag=tag, files=_contents(build))
        return _sdk_file(seen.name, seen.version, requires, tag)

    offers = [Offer(stand_in(file.tag), file.directory or seen.index, file.hashed) for file in seen.files]
    pythons = {_python_of(offer.file) for offer in offers}
    others = [file for file in stand_ins(build, requires) if _python_of(file) not in pythons] if build else []
    return [*offers, *(offers[0]._replace(file=file) for file in others)]


def _python_of(file):
    return tuple(file.filename.split("-")[2:4])


@cache
def _observed(index, name):
    """Of a file that was seen on both of PyTorch's hosts, the first URL counts."""
    offers = {}
    for seen in seen_on(index, name):
        for offer in _observed_offers(seen):
            offers.setdefault(offer.file.filename, offer)
    return list(offers.values())


def _offers(index, name, filled_in):
    """What was seen on an index, and of what is filled in, the builds that were not."""
    seen = {build.version for build in seen_on(index, name)}
    unseen = [offer for offer in filled_in if _version_of(offer.file) not in seen]
    return [*_observed(index, name), *unseen]


def _version_of(file):
    is_wheel = file.filename.endswith(".whl")
    return Version(file.filename.split("-")[1] if is_wheel else file.filename.removesuffix(".tar.gz").split("-")[-1])


def _amd_offers(index, place, name):
    source = MATRIX.locate(index)
    built = _built(source.source.id, "", name) if source and source.source.id != "amd-nightly" else []
    files = [*built, *_sdk_files(place, name), *(port_files(source.source.id, name) if source else ())]
    for_windows = [
        *(_built_for_windows(source.source.id, name) if source else ()),
        *_sdk_files_for_windows(place, name),
    ]
    is_hashed = "//repo.amd.com/" not in index
    offers = _offers(index, name, [Offer(file, index, is_hashed) for file in files])
    return [*offers, *(Offer(file, index, is_hashed) for file in for_windows)]


class Replica(Server):
    def __init__(self):
        super().__init__()
        self.simple = f"{self.url}/simple/"
        self.mirrors = [f"https://{host}={self.url}/{host}" for host in HOSTS]
        self.down = set()
        self._files = {}
        self._removed = set()
        self._added = {}
        self.fallback = self._answer

    def reset(self):
        self.down.clear()
        self.routes.clear()
        self.requests.clear()
        self._removed.clear()
        self._added.clear()

    def remove(self, name, version):
        """Takes a build off every index, so that the matrix is wrong about it."""
        self._removed.add((name, Version(str(version))))

    def add(self, index, *files):
        """Puts files beside those of one of PyTorch's or AMD's indexes, which is given by its URL."""
        for file in files:
            self._added.setdefault((index, file.project), []).append(file)

    def _is_kept(self, file):
        return (file.project, _version_of(file)) not in self._removed

    def _edited(self, index, name, offers):
        added = [Offer(file, index, True) for file in self._added.get((index, name), ())]
        return [*(offer for offer in offers if self._is_kept(offer.file)), *added]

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
        files = self._serve("files", "", list(filter(self._is_kept, main_files(name))))
        return files and json_page(files, "/files/")

    def _publish(self, offers):
        for offer in offers:
            host, _, place = offer.directory.removeprefix("https://").partition("/")
            self._serve(host, place.rstrip("/"), [offer.file])
        return offers

    def _pytorch(self, host, place, name):
        index, channel = f"https://{host}/{place}/", place.removeprefix("whl/")
        has_rows = any(row.channel == channel for row in MATRIX.build_rows if row.source == "pytorch")
        if not has_rows and not seen_on(index):
            return None
        if name.startswith("rocm"):
            return self._mirrored_sdk_page(place, name)
        if "triton" in name:
            index = index.removesuffix(f"{place.rpartition('/')[2]}/")
        directory = index.replace("download.", "download-r2.") if name in ("torchvision", "torchaudio") else index
        filled_in = [Offer(file, directory, True) for file in _built("pytorch", channel, name) if has_rows]
        offers = self._edited(f"https://{host}/{place}/", name, _offers(index, name, filled_in))
        anchors = [
            anchor(file, directory.removeprefix(f"https://{host}"), hashed=hashed, metadata=channel >= "rocm6.2")
            for file, directory, hashed in self._publish(offers)
        ]
        return anchors and html_page(anchors)

    def _mirrored_sdk_page(self, place, name):
        """It links to AMD's files, and one URL must give the same bytes whichever page was read last."""
        amds = {offer.file.filename: offer.file for offer in _amd_offers(_MULTI_ARCH, "rocm/whl-multi-arch", name)}
        files = [amds.get(file.filename, file) for file in _sdk_files(place, name)]
        self._serve("repo.amd.com", "rocm/whl-multi-arch", files)
        directory = _MULTI_ARCH.replace("https:/", self.url)
        return files and html_page(anchor(file, directory, hashed=False) for file in files)

    def _radeon(self, host, place, channel):
        index = f"https://{host}/{place}/{channel}/"
        rows = [row for row in MATRIX.build_rows if (row.source, row.channel) == ("radeon", channel)]
        names = {name for row in rows for name in row.packages} | {seen.name for seen in seen_on(index)}
        offers = [
            offer
            for name in sorted(names)
            for offer in _offers(index, name, [Offer(file, index, False) for file in _built("radeon", channel, name)])
            if self._is_kept(offer.file)
        ]
        # The locks that have a hash of such a file may have worked it out themselves.
        anchors = [anchor(offer.file, "", hashed=False) for offer in self._publish(offers)]
        return anchors and html_page(['<a href="../">../</a>', *anchors])

    def _amd(self, host, place, name):
        index = f"https://{host}/{place}/"
        offers = self._publish(self._edited(index, name, _amd_offers(index, place, name)))
        return offers and html_page(
            anchor(file, f"../{directory.removeprefix(index)}", hashed=hashed, metadata="win_amd64" in file.filename)
            for file, directory, hashed in offers
        )

    def _release(self, place):
        index = f"https://github.com/{place}/"
        if origin := MATRIX.locate(index):
            self._serve("github.com", place, _built(origin.source.id, origin.channel, "jaxlib"))
        for seen in seen_on(index):
            self._publish(_observed(index, seen.name))
