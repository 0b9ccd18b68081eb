"""Tests here may be `async def`, and those that take `url` run on SQLite and on PostgreSQL."""

import os
from functools import cache
from tempfile import TemporaryDirectory

import pytest

from tests.gateway.conftest import exits, pytest_pyfunc_call, runner  # noqa: F401
from tests.sql.model_tables import blocking_engine
from tests.support.postgres import PostgresServer


@cache
def _one_server(session):
    """Each conftest that imports a fixture gets a copy of it, and the copies are to share one server."""
    server = PostgresServer()
    session.addfinalizer(server.close)
    return server


@pytest.fixture(scope="session")
def postgres(request):
    return _one_server(request.session)


@pytest.fixture
def sqlite_url(stack):
    """It is in memory if a folder offers that, or each commit would wait for a disk that may be busy."""
    folder = stack.enter_context(TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None))
    return f"sqlite+aiosqlite:///{folder}/app.db"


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
