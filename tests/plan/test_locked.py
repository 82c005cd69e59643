"""A lock is taken as it is, and each of its hashes is held to."""

from pathlib import Path

import pytest

from support.hosts import write
from support.replica import main_files
from support.wheels import wheel

GOOD, OTHER = wheel("a", "1"), wheel("a", "1", files={"a/other.py": ""})
HEADER = "# rocmpin lock, format 1\n\n"


@pytest.mark.parametrize("second", ["a==1\n", f"a==1 --hash=sha256:{OTHER.sha256}\n"], ids=["no hash", "another"])
def test_a_second_lock_does_not_lift_the_first_ones_hash(rocmpin, second):
    OTHER.save(Path("files"))
    write(Path("one.txt"), f"{HEADER}a==1 --hash=sha256:{GOOD.sha256}\n")
    write(Path("two.txt"), HEADER + second)
    result = rocmpin("download -r one.txt -r two.txt --no-index -f files -d out")
    assert (result.status != 0, "hash" in result.err, Path("out").exists()) == (True, True, False)


def test_an_entry_that_the_main_index_has_needs_no_other(rocmpin, replica):
    (jax,) = [file for file in main_files("jax") if "-0.4.35-" in file.filename]
    index = "--extra-index-url https://download.pytorch.org/whl/rocm6.0"
    write(Path("lock.txt"), f"{index}\njax==0.4.35 --hash=sha256:{jax.sha256}\n")
    replica.down.add("download.pytorch.org")
    assert rocmpin("download -r lock.txt --cpu jax --rocm 6.0 -d out --format json").versions == {"jax": "0.4.35"}
