"""Tests here may be `async def`, and those that take `site` run on the hub and on Redis."""

from contextlib import closing

import pytest

from tests.gateway.conftest import exits, pytest_pyfunc_call, runner  # noqa: F401
from tests.jobs.site import Site
from tests.sql.conftest import postgres, postgres_url, sqlite_url, url  # noqa: F401
from tests.support.redis import RedisServer


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    with closing(RedisServer(tmp_path_factory.mktemp("redis"))) as server:
        yield server


@pytest.fixture
def redis(shared_redis):
    shared_redis.run("FLUSHALL")
    return shared_redis


@pytest.fixture
def hub_site(serve, exits):  # noqa: F811
    return Site(serve, exits, {})


@pytest.fixture
def redis_site(serve, exits, redis):  # noqa: F811
    return Site(serve, exits, {"backplane": redis.url})


@pytest.fixture(params=["hub", "redis"])
def site(request):
    return request.getfixturevalue(f"{request.param}_site")
