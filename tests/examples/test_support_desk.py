from concurrent.futures import ThreadPoolExecutor

import pytest

from framework.testing import TestClient

pytest.importorskip("sqlalchemy")

from examples.support_desk.main import app
from examples.support_desk.test_main import DRAFT, log_in


def test_two_workers_take_many_tickets_at_once_and_print_every_email(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DESK_DB", str(tmp_path / "desk.db"))
    monkeypatch.delenv("SMTP_SERVER", raising=False)
    with TestClient(app, workers=2, timeout=30) as client, ThreadPoolExecutor(10) as pool:
        ann = log_in(client, "ann@example.com")
        made = pool.map(lambda _: client.post("/tickets", json=DRAFT, headers=ann).json()["id"], range(20))
        assert sorted(made) == list(range(1, 21))
    assert capsys.readouterr().out.count("to: ann@example.com") == 20


def test_its_description_is_valid_openapi():
    pytest.importorskip("openapi_spec_validator").validate(app.openapi())
