import pytest

from framework.testing import TestClient


def test_the_moved_route_wins_and_fastapi_serves_the_rest():
    pytest.importorskip("fastapi")
    from examples.mounted_fastapi import app

    with TestClient(app) as client:
        assert client.get("/users/1").json() == {"id": 1, "served_by": "framework"}
        assert client.get("/orders/1").json() == {"id": 1, "served_by": "FastAPI"}
