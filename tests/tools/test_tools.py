"""The parts of the tools that run without atheris or Python 2.7."""

import random

import pytest

from tools.autobahn import PASSING, verdict
from tools.fuzz_targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_fuzz_targets_assertions_hold_around_its_seeds(name):
    rng, (target, seeds) = random.Random(0), TARGETS[name]
    for seed in seeds:
        target(seed)
        for _ in range(15):
            at = rng.randrange(len(seed))
            target(seed[:at] + rng.randbytes(rng.randrange(2)) + seed[at + 1 :])


@pytest.mark.parametrize(
    ("behaviour", "close", "passes"),
    [
        ("OK", "OK", True),
        ("NON-STRICT", "OK", True),
        ("OK", "UNCLEAN", False),
        ("NON-STRICT", "WRONG CODE", False),
        ("UNIMPLEMENTED", "OK", False),
        ("FAILED", "OK", False),
    ],
)
def test_an_autobahn_case_passes_only_with_a_clean_close(behaviour, close, passes):
    report = {"behavior": behaviour, "behaviorClose": close, "result": "", "resultClose": ""}
    assert (verdict(report)[0] in PASSING) == passes


def test_an_autobahn_case_that_did_not_run_fails():
    assert verdict(None)[0] not in PASSING
