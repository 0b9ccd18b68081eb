import httpx
import pytest


def test_the_moved_route_wins_and_fastapi_serves_the_rest(cli):
    pytest.importorskip("fastapi")
    url = cli("run", "examples.mounted_fastapi:app", "--port", 0).url
    assert httpx.get(f"{url}/users/1").json() == {"id": 1, "served_by": "framework"}
    assert httpx.get(f"{url}/orders/1").json() == {"id": 1, "served_by": "FastAPI"}
