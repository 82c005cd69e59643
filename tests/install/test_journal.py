"""Recovery from a journal that another run left."""

import json
import logging

import pytest

from rocmpin.install.journal import Journal, Move
from support.hosts import write
from support.wheels import wheel


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("outside_is", ["source", "destination"])
def test_a_journal_that_names_a_path_outside_is_refused_whole(rocmpin, index, env, outside_is, absolute):
    index.add(wheel("a", "1"))
    # The neighbour's name starts with the environment's, which a comparison of strings would let through.
    neighbour = env.path.with_name(f"{env.path.name}-other")
    write(neighbour / "precious", "mine")
    write(env.path / ".rocmpin-install/0", "planted")
    write(env.path / ".rocmpin-install/1", "backed up")
    directory = neighbour if absolute else f"../{neighbour.name}"
    escapes = {"source": [f"{directory}/new", ".rocmpin-install/0"], "destination": ["taken", f"{directory}/precious"]}
    moves = [escapes[outside_is], ["harmless", ".rocmpin-install/1"]]
    write(env.path / ".rocmpin-install/journal.json", json.dumps({"format": 1, "moves": moves}))
    before = env.snapshot()

    result = rocmpin("install a")

    assert {path.name: path.read_text() for path in neighbour.iterdir()} == {"precious": "mine"}
    assert env.snapshot() == before
    assert result.status == 3
    assert "names a path outside the environment" in result.err


def test_each_step_is_logged(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, logger="rocmpin")
    journal = Journal(tmp_path)
    journal.work.mkdir()
    old, backup = write(journal.prefix / "old"), journal.work / "0"
    journal.apply([Move(old, backup)])
    journal.roll_back()
    assert caplog.messages == [
        f"wrote {journal.path} with 1 moves",
        f"moving {old} to {backup}",
        f"rolling back {journal.path}",
        f"moving {backup} back to {old}",
        f"closed {journal.path}",
    ]
