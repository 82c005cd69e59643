"""Fuzz the readers of files and scripts, or the page parsers, with atheris.

    pip install atheris
    python fuzz/run.py files -max_total_time=600
    python fuzz/run.py scripts -max_total_time=600
    python fuzz/run.py pages -max_total_time=600

Other arguments go to libFuzzer. An input that gives a traceback is saved as `crash-*` in a temporary directory that is
named at the start. Nothing here touches the network. Mend what it finds, and add the input to tests/test_bad_input.py.
"""

import json
import os
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rocmpin"]):
    import importlib
    import pkgutil

    import rocmpin.audit
    import rocmpin.lockfiles
    import rocmpin.scripts
    from rocmpin import RocmpinError, Settings, audit_files
    from rocmpin.index.pages import BadPage, parse_page
    from rocmpin.urls import parse_filename
    from rocmpin.wheels import BadWheel, parse_metadata

    # These are imported only when they are used, which would be too late to instrument them.
    for package in (rocmpin.lockfiles, rocmpin.scripts, rocmpin.audit):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    importlib.import_module("rocmpin.index.html")

SAMPLES = Path(__file__).resolve().parent.parent / "tests/data"
LONGEST_SAMPLE = 6000
WHEEL = "a-1.0-1-py3-none-manylinux_2_28_x86_64.whl"
FILE_SEEDS = [
    "-i https://a.example/simple\n-c c.txt\n-f .\ntorch[x]>=2,<3 ; os_name=='posix' \\\n --hash=sha256:" + "0" * 64,
    f"-e git+https://a.example/b@c#egg=d\njax @ https://a.example/{WHEEL}#md5={'0' * 32}\n./{WHEEL}\n${{A}}",
    "name: a\nchannels: [b]\ndependencies:\n- python=3.11\n- pytorch=2.4=rocm\n- pip:\n  - jax[rocm]==0.4.35",
    "# rocmpin lock, format 1\n# rocm: 6.0\n# python: 3.11\n# gfx: gfx90a\n\njax==0.4.35\n    # source: pypi\n",
]
INSTALL = "pip install torch==${V:-2.3.1} 'numpy<3' -i https://download.pytorch.org/whl/rocm5.7"
SCRIPT_SEEDS = [
    f"ARG B=rocm/pytorch:rocm6.2_pytorch_2.3.0\nFROM $B AS a\nENV V=2.4.0\nCOPY . /a\nRUN cd a && \\\n {INSTALL}\n",
    f"Bootstrap: docker\nFrom: rocm/jax:{{{{ T }}}}\n%arguments\n T=1\n%files\n a /b\n%post\n {INSTALL} -r /b\n",
    "#!/bin/sh\nml rocm/6.0\nA=(jax -U)\nf() { uv pip install ${A[@]} $1; }\n"
    f"if rocminfo; then f a; else {INSTALL}; fi\n",
    "#!/bin/sh\ncase $1 in amd) export V=${V%.*};; *) exit;; esac\n"
    f'python -m venv e; . e/bin/activate\nsh -c "{INSTALL}"\n',
    "jobs:\n a:\n  container: rocm/dev-a:${{ matrix.r }}\n  strategy: {matrix: {r: [6.2]}}\n"
    f"  steps:\n  - run: {INSTALL}\n",
    f"# AMD\n`pip install jax[rocm]`\n```sh\n$ {INSTALL}\n```\nEnd\n",
    json.dumps({"cells": [{"cell_type": "code", "source": ["%env V=2.5.1\n", f"!{INSTALL}"]}]}),
]
PAGE_SEEDS = [
    f'<html><base href="/b/"><meta name="pypi:repository-version" content="1.1"><body><a href="../{WHEEL}#sha256='
    f'{"0" * 64}" data-requires-python="&gt;=3.9" data-yanked data-core-metadata="true">a</a></body></html>',
    json.dumps(
        {
            "meta": {"api-version": "1.1"},
            "project-status": {"status": "active"},
            "files": [
                {"filename": WHEEL, "url": f"/{WHEEL}", "hashes": {"md5": "0" * 32}, "size": 1, "yanked": False}
                | {"requires-python": ">=3.9", "upload-time": "2026-01-01T00:00:00Z", "core-metadata": {}}
            ],
        }
    ),
    "Name: a\nVersion: 1\nRequires-Dist: b>=1; extra == 'c'\nRequires-Python: >=3\n\n",
]


def audit(data):
    """The readers go by a file's contents, so one name serves for every format."""
    Path("input").write_bytes(data)
    try:
        json.dumps(audit_files(["input"], Settings(rocm="6.2"), diff=True).to_json())
    except RocmpinError:
        return


def parse(data):
    try:
        page = parse_page(data, "application/json" if data.startswith(b"{") else "text/html", "a")
        for link in page.links:
            parse_filename(link.filename)
    except BadPage:
        pass
    try:
        parse_metadata(data)
    except BadWheel:
        return


def surviving(target):
    """libFuzzer stops at the first traceback. This saves one input for each place that raises, and goes on."""
    seen = set()

    def run(data):
        try:
            target(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "rocmpin" in Path(frame.filename).parts][-1]
            place = f"{Path(ours.filename).stem}-{ours.lineno}-{type(error).__name__}"
            if place not in seen:
                seen.add(place)
                Path(f"crash-{place}").write_bytes(data)
                print(f"Traceback, saved as crash-{place}: {str(error)[:200]!r}", flush=True)

    return run


def main():
    kind, *options = sys.argv[1:] or ["files"]
    directory = Path(tempfile.mkdtemp(prefix="rocmpin-fuzz-"))
    corpus = directory / "corpus"
    corpus.mkdir()
    for number, seed in enumerate({"files": FILE_SEEDS, "scripts": SCRIPT_SEEDS, "pages": PAGE_SEEDS}[kind]):
        (corpus / f"seed-{number}").write_text(seed)
    if kind == "files":
        for sample in SAMPLES.iterdir():
            shutil.copy(sample, corpus)
    print(f"Working in {directory}")
    os.chdir(directory)
    os.environ["ROCMPIN_CACHE_DIR"] = str(directory / "cache")
    arguments = [sys.argv[0], str(corpus), f"-max_len={LONGEST_SAMPLE}", "-timeout=10", *options]
    atheris.Setup(arguments, surviving(parse if kind == "pages" else audit))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
