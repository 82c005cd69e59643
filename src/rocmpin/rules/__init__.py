"""Facts in, findings out. Nothing here touches the network, the disk or the host."""

from rocmpin.rules.engine import check, errors_in, waive
from rocmpin.rules.scene import finding_for

__all__ = ["check", "errors_in", "finding_for", "waive"]
