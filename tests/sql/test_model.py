"""The quick form of the model test. `benchmarks.outbox_guarantees` is the long one."""

from dataclasses import replace

import pytest

from tests.sql.model import GAP, Record, simulate


@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    ("database", "backplane", "failures"),
    [("sqlite", "hub", ["kill", "reload"]), ("postgres", "redis", ["kill", "database", "cut"])],
)
def test_subscribers_hear_what_was_committed_through_failures(request, database, backplane, failures):
    postgres = request.getfixturevalue("postgres") if database == "postgres" else None
    url = request.getfixturevalue(f"{database}_url")
    broken, counts = simulate(url, postgres, backplane, 1, failures, pause=0.2)
    assert broken == []
    assert counts["committed"] > 15
    assert counts["failed"] > 0


def test_it_finds_an_app_that_publishes_before_it_commits(sqlite_url):
    broken, _ = simulate(sqlite_url, None, "hub", 1, [], env={"PUBLISHES_EARLY": "1"})
    assert any("was not committed" in each for each in broken)


A, B = {"number": 1, "text": "a"}, {"number": 2, "text": "b"}
SOUND = Record(
    committed=[(1, "a"), (2, "b")],
    answers={"a": 1, "c": None},
    began={"a": 1, "b": 3},
    heard={"reader": [A, B], "guest": [GAP, A]},
    revoked={"guest": 2},
)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"committed": [(1, "a"), (2, "a")]}, "committed twice"),
        ({"answers": {"a": 2}}, "the database disagrees"),
        ({"answers": {"a": None}}, "the database disagrees"),
        ({"heard": {"reader": [A, {"number": 2, "text": "c"}]}}, "was not committed"),
        ({"heard": {"reader": [A, A, B]}}, "heard 1 after 1"),
        ({"heard": {"reader": [B, A]}}, "heard 1 after 2"),
        ({"heard": {"reader": [B]}}, "heard 2 after 0"),
        ({"heard": {"reader": [A]}}, "stopped at 1 of 2"),
        ({"heard": {"reader": [GAP, B]}}, "got a gap"),
        ({"heard": {"guest": [A, B]}}, "after the revocation"),
    ],
)
def test_the_checker_notices_each_kind_of_fault(change, complaint):
    assert list(SOUND.violations()) == []
    assert complaint in "\n".join(replace(SOUND, **change).violations())
