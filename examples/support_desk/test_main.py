import queue

import pytest

from examples.support_desk.accounts import current_user
from examples.support_desk.database import User
from examples.support_desk.mail import mailer
from examples.support_desk.main import app
from framework.testing import TestClient

DRAFT = {"subject": "The printer", "text": "It is on fire."}


@pytest.fixture
def outbox():
    return queue.SimpleQueue()


@pytest.fixture
def client(outbox, tmp_path, monkeypatch):
    monkeypatch.setenv("DESK_DB", str(tmp_path / "desk.db"))
    app.dependency_overrides[mailer] = lambda: lambda *email: outbox.put(email)
    with TestClient(app, raise_server_exceptions=False) as client:
        yield client
    app.dependency_overrides.clear()


def log_in(client, email):
    credentials = {"email": email, "password": "correct horse"}
    assert client.post("/users", json=credentials).json().keys() == {"id", "email"}
    return {"authorization": f"Bearer {client.post('/login', json=credentials).json()['token']}"}


def test_a_ticket_is_opened_announced_and_closed(client, outbox):
    ann = log_in(client, "Ann@example.com")
    assert client.post("/tickets", json=DRAFT, headers=ann).json() == DRAFT | {"id": 1, "closed": False}
    assert outbox.get(timeout=10)[:2] == ("ann@example.com", "We have your ticket 1")
    client.post("/tickets/1/close", headers=ann)
    assert client.get("/tickets", headers=ann).json() == []
    assert client.get("/tickets?closed=true", headers=ann).json() == [DRAFT | {"id": 1, "closed": True}]


def test_a_ticket_is_for_its_author_alone(client):
    client.post("/tickets", json=DRAFT, headers=log_in(client, "ann@example.com"))
    assert client.get("/tickets/1").status_code == 401
    assert client.get("/tickets/1", headers={"authorization": "Bearer guess"}).status_code == 401
    assert client.get("/tickets/1", headers=log_in(client, "bo@example.com")).status_code == 404


def test_an_address_has_one_account_and_one_password(client):
    log_in(client, "ann@example.com")
    other = {"email": "ann@example.com", "password": "another one"}
    assert client.post("/users", json=other).status_code == 409
    assert client.post("/login", json=other).status_code == 401


def test_a_failed_commit_is_a_500_and_sends_no_email(client, outbox):
    """The author does not exist, which SQLite notices only at the commit."""
    app.dependency_overrides[current_user] = lambda: User(id=404, email="nobody@example.com")
    assert client.post("/tickets", json=DRAFT).status_code == 500
    assert client.get("/tickets").json() == []
    client.close()  # which waits for background tasks
    assert outbox.empty()
