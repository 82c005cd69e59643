"""direct_url.json is read back as it was written, and a damaged one counts as none."""

import json

import pytest

from rocmpin.host.provenance import DIRECT_URL_FILE, Provenance, RecordedUrl, read_provenance
from rocmpin.model import SourceTree, TreeKind

COMMIT, SHA256 = "a" * 40, "b" * 64


@pytest.mark.parametrize(
    "tree",
    [
        SourceTree(TreeKind.DIRECTORY, "file:///src/demo", subdirectory="python"),
        SourceTree(TreeKind.EDITABLE, "file:///src/demo"),
        SourceTree(TreeKind.EDITABLE, "file:sub"),
        SourceTree(TreeKind.CHECKOUT, "git+ssh://alice@git.example/demo", commit=COMMIT),
        SourceTree(TreeKind.CHECKOUT, "git+https://git.example/demo", "v1", "python", COMMIT, lfs=True),
    ],
)
def test_a_source_tree_is_read_back(tmp_path, tree):
    (tmp_path / DIRECT_URL_FILE).write_bytes(RecordedUrl.of_tree(tree).to_json())
    assert RecordedUrl.read(tmp_path).tree == tree


@pytest.mark.parametrize("archive", [{"hashes": {"sha256": SHA256}}, {"hash": f"sha256={SHA256}"}])
def test_an_archives_hash_is_read_in_both_spellings(tmp_path, archive):
    (tmp_path / DIRECT_URL_FILE).write_text(json.dumps({"url": "https://x.example/a.whl", "archive_info": archive}))
    assert read_provenance(tmp_path) == Provenance(url="https://x.example/a.whl", sha256=SHA256)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xff",
        b"[]",
        b"[" * 100_000,
        b'{"url": "file:///a"}',
        b'{"url": "file://[", "dir_info": {}}',
        b'{"url": "file:///a", "dir_info": {"editable": "yes"}}',
        b'{"url": "https://x.example/a", "vcs_info": {"vcs": "git"}}',
    ],
    ids=range(8),
)
def test_a_damaged_file_counts_as_none(tmp_path, data):
    (tmp_path / DIRECT_URL_FILE).write_bytes(data)
    assert (RecordedUrl.read(tmp_path), read_provenance(tmp_path)) == (None, Provenance())
