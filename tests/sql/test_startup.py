"""What a `Database` checks and creates when a worker starts."""

import subprocess
import sys
import traceback

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select, update

from framework import App
from framework.sql import Database, metadata
from framework.sql.tables import format_table
from framework.testing import TestClient
from tests.sql.desk import Base, Note, read
from tests.sql.model_tables import blocking_engine
from tests.support.command import ROOT
from tests.support.programs import free_port


def start(url, **options):
    Database(app := App(), url, **options)
    with TestClient(app):
        pass


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("app.db", "not a database's URL"),
        ("postgresql+asyncpg://ann:x@hunter2@127.0.0.1/app", "write @ as %40"),
        ("postgresql+asyncpg://ann:x@hunter2/y@127.0.0.1/app", "write @ as %40"),
        ("postgresql+asyncpg://ann:x@hunter2?y@127.0.0.1/app", "write @ as %40"),
        ("postgresql+asyncpg://ann:hunter2", "not a database's URL"),
        ("postgres://ann:hunter2@127.0.0.1/app", "postgresql+asyncpg://"),
        ("mysql+aiomysql://ann:hunter2@127.0.0.1/app", "SQLite or PostgreSQL"),
        ("sqlite:///app.db", "an async driver"),
        ("sqlite+aiosqlite://", "Name a file"),
        ("sqlite+aiosqlite:///:memory:", "Name a file"),
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url, advice):
    with pytest.raises(ValueError) as caught:
        Database(App(), url)
    assert advice in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_an_app_without_jobs_does_not_load_them():
    script = "import sys, framework.sql; sys.exit('framework.jobs' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(ImportError, match="pip install asyncpg"):
        Database(App(), "postgresql+asyncpg://127.0.0.1/app")


def test_a_database_that_is_out_of_reach_stops_the_start(caplog):
    url = f"postgresql+asyncpg://ann:hunter2@127.0.0.1:{free_port()}/app"
    with pytest.raises(RuntimeError, match=r"database at postgresql\+asyncpg://REDACTED@127.0.0.1") as caught:
        start(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_tables_of_a_newer_format_are_refused_and_left_alone(url, engine):
    start(url)
    with engine.begin() as connection:
        connection.execute(update(format_table).values(version=2))
        connection.exec_driver_sql("DROP TABLE framework_results")
    with pytest.raises(RuntimeError, match=r"have format 2.*Upgrade the framework"):
        start(url)
    assert not inspect(engine).has_table("framework_results")


def test_alembic_finds_nothing_to_change_and_may_make_the_tables_first(url, engine):
    metadata.create_all(engine)
    start(url, isolation_level="SERIALIZABLE")
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Database.metadata) == []
    assert read(url, select(format_table.c.version)) == [1]


def test_workers_that_start_together_make_the_tables_once(url):
    Database(app := App(), url, create=Base.metadata)
    with TestClient(app, workers=4):
        assert read(url, select(Note.id)) == []
        assert read(url, select(format_table.c.version)) == [1]


def test_a_worker_starts_while_another_holds_sqlites_write_lock(sqlite_url):
    start(sqlite_url, create=Base.metadata)
    Database(app := App(), sqlite_url, create=Base.metadata, connect_args={"timeout": 0.1})
    with blocking_engine(sqlite_url).connect() as writer:
        writer.exec_driver_sql("BEGIN IMMEDIATE")
        with TestClient(app):
            writer.rollback()


def test_psycopg_serves_as_well(postgres_url):
    start(postgres_url.replace("asyncpg", "psycopg"))
