"""Driving and watching event loops."""

import os


def turn(loop, count=1):
    """Run a loop for exactly this many turns, none of which sleeps."""
    for _ in range(count):
        loop.stop()
        loop.run_forever()


def turn_until(loop, condition, timeout=15):
    deadline = loop.time() + timeout
    while not condition():
        assert loop.time() < deadline, f"Still false after {timeout} s: {condition}"
        turn(loop)


def spy(monkeypatch, target, name):
    """Returns a list that collects the arguments of each call to `target.name`."""
    calls, original = [], getattr(target, name)

    def recording(*args):
        calls.append(args)
        return original(*args)

    monkeypatch.setattr(target, name, recording)
    return calls


def open_descriptors():
    return set(os.listdir("/dev/fd"))
