import random
import re

import pytest

from framework.gateway.patterns import RoomPattern


@pytest.mark.parametrize(
    ("pattern", "name", "parts"),
    [
        ("user:{id}", "user:7", {"id": "7"}),
        ("user:{id}", "user:7:private", None),
        ("user:{id}", "user:", None),
        ("user:{id}", "User:7", None),
        ("a.b/{id}!", "a.b/é\n!", {"id": "é\n"}),
        ("a.b", "axb", None),
        ("chat:{name:path}", "chat:a:b", {"name": "a:b"}),
    ],
)
def test_a_name_has_one_reading(pattern, name, parts):
    assert RoomPattern(pattern).match(name) == parts


@pytest.mark.parametrize("pattern", ["{a}-{b}", "{a}:{a}", "{a:path}:b", "chat:*", "{a:int}", "{"])
def test_an_ambiguous_pattern_is_refused(pattern):
    with pytest.raises(ValueError):
        RoomPattern(pattern)


def test_whatever_fills_a_pattern_is_read_back_and_fits_its_options():
    rng = random.Random(1)

    def text(least):
        return "".join(rng.choices("aé/.[]?\\\n", k=rng.randint(least, 3)))

    for _ in range(500):
        values = {f"p{index}": text(1) for index in range(rng.randint(1, 3))}
        pattern = RoomPattern(":".join(f"{text(0)}{{{name}}}{text(0)}" for name in values))
        name = pattern.text.format(**values)
        assert pattern.match(name) == values
        assert re.fullmatch(pattern.regex, name)
