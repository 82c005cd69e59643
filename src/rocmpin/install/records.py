"""What rocmpin writes into a .dist-info folder."""

from __future__ import annotations

import csv
import hashlib
import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from rocmpin.addresses import without_credentials
from rocmpin.errors import InstallError
from rocmpin.files import write_atomically
from rocmpin.host.directurl import DIRECT_URL_FILE, FINGERPRINT_FILE, RecordedUrl
from rocmpin.host.disk import flush
from rocmpin.host.provenance import PROVENANCE_FILE, Provenance, read_provenance
from rocmpin.index.sources import Sources
from rocmpin.install.proposal import Proposal
from rocmpin.matrix import profile_of
from rocmpin.model import MAIN_INDEX, Distribution, Requirement, Waivers
from rocmpin.wheels import record_hash

MetadataFiles = Mapping[str, bytes | None]
"""Contents by file name. None stands for a file that must not be there."""


def source_files(proposal: Proposal, dist: Distribution, sources: Sources) -> MetadataFiles:
    """The files that say where a new package came from, and what was asked for with it."""
    waivers = proposal.request.waivers if proposal.inputs.matrix.role(dist.name) else Waivers()
    provenance = Provenance(dist.index, dist.url, dist.sha256, waivers, proposal.extras_asked_for(dist.name))
    files: dict[str, bytes | None] = {
        PROVENANCE_FILE: provenance.to_json(),
        DIRECT_URL_FILE: _direct_url(proposal, dist, sources),
        "REQUESTED": b"" if dist.requested else None,
        "INSTALLER": b"rocmpin\n",
    }
    if dist.tree and not dist.tree.commit and (fingerprint := proposal.fingerprint(dist, dist.tree)):
        files[FINGERPRINT_FILE] = fingerprint.encode()
    return files


def _direct_url(proposal: Proposal, dist: Distribution, sources: Sources) -> bytes | None:
    if dist.tree:
        return RecordedUrl.of_tree(dist.tree).to_json()
    if dist.url and _is_direct(proposal, dist, dist.url, sources):
        return RecordedUrl.of_archive(dist.url, dist.sha256).to_json()
    return None


def _is_direct(proposal: Proposal, dist: Distribution, url: str, sources: Sources) -> bool:
    """Whether pip would have been given its address, and not have found it by name on some page."""
    request = proposal.request
    for line in (*request.lock_entries, *request.requirements, *request.constraints):
        if line.name == dist.name and line.url and line.applies(request.target):
            return not _was_found_on_an_index(line, url, sources)
    if dist.index == MAIN_INDEX:
        return False
    origin = profile_of(proposal.inputs.matrix, dist).origin
    return dist.index is None or (origin is not None and not origin.has_pages)


def _was_found_on_an_index(line: Requirement, url: str, sources: Sources) -> bool:
    """Unlike `name @ address`, a lock's entry has a version beside its address. It need not name the main index."""
    if line.is_archive:
        return False
    if line.index:
        return True
    is_beside_main = urlsplit(url).netloc == urlsplit(without_credentials(sources.main)).netloc
    return line.pin is not None and (is_beside_main or sources.is_main(url, only_default=False))


def record_new_extras(proposal: Proposal) -> None:
    """For the packages that stay installed, and so get no new record."""
    for package in proposal.kept_with_new_extras:
        provenance = replace(read_provenance(package.info), extras=proposal.extras_asked_for(package.dist.name))
        try:
            rewrite(package.info, {PROVENANCE_FILE: provenance.to_json()}, durable=True)
            flush(package.info)
        except OSError as error:
            raise InstallError(f"{package.info}: the extras cannot be recorded: {error.strerror}") from None


def rewrite(info: Path, files: MetadataFiles, *, durable: bool) -> None:
    """Write or remove files of a .dist-info folder, keeping its RECORD true."""
    with open(info / "RECORD", newline="", encoding="utf-8", errors="surrogateescape") as stream:
        rows = [row for row in csv.reader(stream) if row and row[0].removeprefix(f"{info.name}/") not in files]
    for name, data in files.items():
        if data is None:
            (info / name).unlink(missing_ok=True)
        else:
            write_atomically(info / name, data, durable=durable)
            rows.append([f"{info.name}/{name}", record_hash(hashlib.sha256(data).hexdigest()), str(len(data))])
    record = io.StringIO()
    csv.writer(record).writerows(sorted(rows))
    write_atomically(info / "RECORD", record.getvalue().encode(errors="surrogateescape"), durable=durable)
