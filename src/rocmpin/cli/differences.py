"""What locking again has added, dropped and moved, for people."""

from __future__ import annotations

from rocmpin.cli.layout import table
from rocmpin.plan.differences import Differences


def differences_text(differences: Differences) -> str:
    rows = [["added", name, str(version or "")] for name, version in differences.added.items()]
    rows += [["dropped", name, str(version or "")] for name, version in differences.dropped.items()]
    rows += [["moved", pin.name, f"{pin.old} -> {pin.new}"] for pin in differences.moved]
    return table(rows, "  ") if rows else ""
