from datetime import datetime, timezone

import pytest

from rocmpin.text import parse_moment


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("2025-03-04", ()),
        ("2025-03-04T05:06:07", (5, 6, 7)),
        ("2025-03-04T05:06:07Z", (5, 6, 7)),
        ("2025-03-04T07:06:07+02:00", (5, 6, 7)),
        ("2025-03-04T05:06:07.5Z", (5, 6, 7, 500000)),
        ("2025-03-04T05:06:07.123456789Z", (5, 6, 7, 123456)),
    ],
)
def test_a_moment_is_in_utc_unless_it_names_a_zone(text, time):
    assert parse_moment(text) == datetime(2025, 3, 4, *time, tzinfo=timezone.utc)


@pytest.mark.parametrize("text", ["", "yesterday", "2025-13-01", "2025-03-04T25:00:00Z"])
def test_anything_else_is_no_moment(text):
    assert parse_moment(text) is None
