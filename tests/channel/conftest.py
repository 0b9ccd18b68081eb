from tests.support.loop_fixtures import loop, make_group, make_loop, pair  # noqa: F401
