import random

import pytest

from framework import HTTPException
from framework.http.conditions import is_unchanged, wanted_range
from framework.http.mappings import Headers

DATE = "Sat, 01 Jan 2000 00:00:00 GMT"


def part(text, size=100):
    try:
        return wanted_range(Headers([(b"range", text.encode())]), '"tag"', DATE, size)
    except HTTPException as error:
        return error.status_code


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bytes=0-0", range(1)),
        ("Bytes= 90-", range(90, 100)),
        ("bytes=-7", range(93, 100)),
        ("bytes=-500", range(100)),
        ("bytes=5-" + "9" * 30, range(5, 100)),
        ("bytes=100-", 416),
        ("bytes=-0", 416),
        *[(text, None) for text in ("bytes=5-4", "bytes=-", "bytes=0-1,5-6", "lines=1-2", "bytes=١-٢")],
        pytest.param("bytes=0-" + "9" * 5000, None, id="endless digits"),
    ],
)
def test_ranges(text, expected):
    assert part(text) == expected


def test_any_range_is_within_the_file_ignored_or_refused():
    rng = random.Random(0)
    for _ in range(3000):
        size = rng.randrange(30)
        found = part("bytes=" + "".join(rng.choices("0129--, +é", k=rng.randrange(6))), size)
        assert found in (None, 416) or 0 <= found.start < found.stop <= size


def test_a_damaged_date_is_read_or_ignored():
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        at = rng.randrange(len(DATE))
        date = (
            DATE[:at]
            + rng.choice(["", "9" * 20, "-", ":", " ", "é", "+9999"])
            + DATE[at + rng.randrange(4) :]
        )
        outcomes.add(is_unchanged(Headers([(b"if-modified-since", date.encode())]), '"tag"', DATE))
    assert outcomes == {True, False}
