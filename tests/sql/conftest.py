"""Tests here may be `async def`, and those that take `url` run on SQLite and on PostgreSQL."""

from contextlib import closing

import pytest

from tests.gateway.conftest import exits, pytest_pyfunc_call, runner  # noqa: F401
from tests.sql.desk import blocking_engine
from tests.support.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite+aiosqlite:///{tmp_path}/app.db"


@pytest.fixture
def postgres_url(postgres):
    return postgres.empty_database()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def engine(url):
    """Another program's connection to the same database."""
    return blocking_engine(url)
