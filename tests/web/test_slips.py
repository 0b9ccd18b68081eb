"""Common slips get a message that says what to do."""

import asyncio

import pytest

from framework import HTTPException
from tests.support.app_fixtures import one_protocol  # noqa: F401


@pytest.mark.parametrize(
    ("make", "advice"), [(asyncio.Future, "An await is missing"), (lambda: HTTPException(404), "Raise it")]
)
def test_a_result_that_cannot_be_sent_names_its_handler(app, start, caplog, make, advice):
    @app.get("/")
    async def careless():
        return make()

    assert start(app).get("/").status_code == 500
    assert advice in caplog.text
    assert "careless() returned" in caplog.text


def test_an_http_exception_needs_its_status_first():
    with pytest.raises(TypeError, match="status code comes first"):
        HTTPException("no")


def test_run_with_reload_points_to_dev(cli):
    command = cli("run", "main:app", "--reload")
    assert command.wait() == 2
    assert "framework dev main:app" in command.output
