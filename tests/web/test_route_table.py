"""The route table, against a model that tries every route."""

import random
from urllib.parse import quote, unquote

import pytest

from framework.http.url import decode_path
from framework.web.route import Route
from framework.web.route_table import RouteTable


def route(path, *methods):
    return Route(path, methods or ("GET",), print, None)


def table(*routes):
    result = RouteTable()
    for each in routes:
        result.add(each)
    return result


def model_match(pattern, path):
    """How well the pattern fits, lowest best, and its values."""
    wanted, given = pattern.split("/"), [unquote(segment) for segment in path.split("/")]
    rank, values = [], {}
    for index, segment in enumerate(wanted):
        if index == len(given):
            return None
        if segment.endswith(":path}"):
            rest = given[index:]
            return None if "" in rest[:-1] else ([*rank, 2], values | {segment[1:-6]: "/".join(rest)})
        if segment.startswith("{") and given[index]:
            values[segment[1:-1]] = given[index]
        elif segment != given[index]:
            return None
        rank.append(int(segment.startswith("{")))
    return (rank, values) if len(wanted) == len(given) else None


@pytest.mark.parametrize("seed", range(4))
def test_the_most_specific_route_for_the_method_wins(seed):
    rng = random.Random(seed)
    shapes = set()
    for _ in range(25):
        segments = [rng.choice(["a", "é", "", f"{{p{depth}}}"]) for depth in range(rng.randint(1, 3))]
        shapes.add(("/" + "/".join(segments + ["{rest:path}"] * (rng.random() < 0.2)), rng.choice("AB")))
    routes = [route(*shape) for shape in rng.sample(sorted(shapes), len(shapes))]
    routing = table(*routes)
    for _ in range(200):
        pieces = ["a", "%61", "%C3%A9", "", "x", "a%2Fa", "%2561", "{p0}"]
        path, method = "/" + "/".join(rng.choices(pieces, k=rng.randint(1, 4))), rng.choice("AB")
        fits = [(fit, each) for each in routes if (fit := model_match(each.path, path))]
        best = min((pair for pair in fits if method in pair[1].methods), key=lambda p: p[0][0], default=None)
        assert routing.match(method, decode_path(path)) == (best and (best[1], best[0][1]))
        assert routing.methods(decode_path(path)) == {each.methods[0] for _, each in fits}


@pytest.mark.parametrize("seed", range(2))
def test_a_built_url_leads_back_to_its_values(seed):
    rng = random.Random(seed)
    target = route("/été/{name}/{rest:path}")
    for _ in range(200):
        pieces = [*"a%?# é+\\日", "2F", "25", "a/"]
        values = {"name": rng.choices([*pieces, "/", "\n"], k=4), "rest": rng.choices(pieces, k=4)}
        values = {name: "".join(value) for name, value in values.items()}
        url = target.url(values)
        assert url == quote(url, safe="/%")
        assert table(target).match("GET", decode_path(url)) == (target, values)


@pytest.mark.parametrize("order", [1, -1])
def test_a_head_route_beats_the_get_route(order):
    get, head = route("/"), route("/", "HEAD")
    assert table(*[get, head][::order]).match("HEAD", "/")[0] is head


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("users", "starts with a slash"),
        ("/users?active", "no query"),
        ("/a%20b", "percent escapes"),
        ("/{id}/{id}", "twice"),
        ("/{rest:path}/edit", "must come last"),
        ("/{id:int}", "annotation"),
        ("/{name}.txt", "whole segment"),
        ("/users/<int:id>", "whole segment"),
        ("/users/:id", "whole segment"),
    ],
)
def test_a_malformed_path_is_explained(path, message):
    with pytest.raises(ValueError, match=message):
        route(path)


@pytest.mark.parametrize("path", ["/{name}", "/{rest:path}", "/*"])
def test_the_target_of_options_star_is_no_path(path):
    table = RouteTable()
    table.add(route(path, "OPTIONS"))
    assert (table.match("OPTIONS", "*"), table.methods("*")) == (None, set())
