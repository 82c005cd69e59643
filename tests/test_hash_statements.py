"""A file must match every statement of its hashes, and one hash of each."""

import pytest

from rocmpin.hashes import Hash, Hashes

OURS, OTHER = "a" * 64, "b" * 64


def statement(*digests):
    return Hashes.any_of(map(Hash.parse, digests))


@pytest.mark.parametrize("hashes", [statement(OURS) & statement(OTHER), statement(OTHER) & statement(OURS)])
def test_one_matching_statement_of_two_is_not_enough(hashes):
    assert not hashes.confirmed_by(OURS)
    assert hashes.refuted_by(OURS)
    assert hashes.mismatch(lambda algorithm: OURS) == f"wrong hash: sha256 {OURS} is not one of those given"


def test_one_matching_hash_in_each_statement_is_enough():
    hashes = statement(OURS) & statement(OURS, OTHER)
    assert hashes.confirmed_by(OURS)
    assert not hashes.refuted_by(OURS)
    assert hashes.mismatch(lambda algorithm: OURS) is None


def test_a_statement_in_another_algorithm_leaves_it_open():
    hashes = statement(OURS) & statement(f"sha512:{OTHER * 2}")
    assert (hashes.confirmed_by(OURS), hashes.refuted_by(OURS)) == (False, False)
