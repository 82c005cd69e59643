"""A file as people save it is judged as a clean one is, and `--fix` keeps its encoding."""

from pathlib import Path

import pytest

COMMENT = "# Jos\u00e9\u2019s pin"
INDEX = "https://download.pytorch.org/whl/rocm5.7"
FILES = {
    "requirements.txt": f"{COMMENT}\n--extra-index-url {INDEX}\ntorch==2.3.1+rocm5.7  {COMMENT}\n",
    "pyproject.toml": f'[project]\nname = "a"\ndependencies = [\n  "torch==2.3.1+rocm5.7",  {COMMENT}\n]\n',
    "setup.sh": f"{COMMENT}\npip install torch==2.3.1 -i {INDEX}  {COMMENT}\n",
    "Dockerfile": f"FROM ubuntu\n{COMMENT}\nRUN pip install torch==2.3.1 -i {INDEX}\n",
    "environment.yml": f"{COMMENT}\ndependencies:\n  - pip:\n      - torch==2.3.1+rocm5.7\n",
}
AUDIT = "audit --rocm 5.7 --python-version 3.11"


@pytest.mark.parametrize("name", FILES)
def test_the_findings_and_the_fix_are_the_same_in_each_encoding(rocmpin, name):
    outcomes = {}
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        Path(name).write_bytes(FILES[name].encode(encoding))
        findings = rocmpin(AUDIT, "--format", "json", name).json["findings"]
        rocmpin(AUDIT, "--fix", name)
        fixed = Path(name).read_bytes().decode(encoding)
        assert Path(name).read_bytes() == fixed.encode(encoding)
        outcomes[encoding] = findings, fixed
    findings, fixed = outcomes["utf-8"]
    assert outcomes == dict.fromkeys(outcomes, (findings, fixed))
    assert "triton-hip-major" in {finding["rule"] for finding in findings}
    assert fixed != FILES[name] or name == "environment.yml"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("torch\n".encode("utf-16")[:-1], "is not valid UTF-16"),
        ("torch\n".encode("utf-16") + b"\xe9", "is not valid UTF-16"),
        ("torch\n".encode("utf-16") + b"\x80\xd8a\0", "is not valid UTF-16"),
        ("torch\n".encode("utf-16-le"), "holds a NUL byte"),
    ],
)
def test_what_is_not_text_is_refused(rocmpin, data, said):
    Path("r.txt").write_bytes(data)
    result = rocmpin(AUDIT, "r.txt")
    assert (result.status, said in result.out + result.err) == (2, True)
