"""The short form of `benchmarks.lossless`."""

from dataclasses import replace

import pytest

from tests.gateway.storm import Record, storm


def test_nothing_is_lost_or_doubled_through_reloads_and_kills():
    """The rooms' model test has the same failures on the hub."""
    record = storm("redis", clients=6, reloads=1, kills=1, pause=0.02)
    assert record.violations() == []
    assert record.paid and record.unknown


@pytest.mark.parametrize(
    "change",
    [{"failed": ["a"]}, {"said": ["a"]}, {"heard": [["a", "b"], ["b", "a"]]}, {"ran": ["a", "a"]},
     {"ran": []}, {"ran": ["a", "c"]}],
)  # fmt: skip
def test_each_fault_is_noticed(change):
    sound = Record(said=["a", "b"], heard=[["b", "a"]] * 2, paid=["a"], unknown=["b"], ran=["a", "b"])
    assert (len(sound.violations()), len(replace(sound, **change).violations())) == (0, 1)
