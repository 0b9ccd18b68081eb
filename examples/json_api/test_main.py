"""Run with `pytest examples/json_api`."""

import pytest

from examples.json_api.main import app
from framework.testing import TestClient


def log_in(client, name):
    credentials = {"name": name, "password": "correct horse"}
    client.post("/users", json=credentials).raise_for_status()
    token = client.post("/tokens", data=credentials).json()["access_token"]
    client.headers["authorization"] = f"Bearer {token}"


@pytest.fixture
def client():
    with TestClient(app) as client:
        log_in(client, "ann")
        yield client


@pytest.fixture
def note(client):
    """The path of a note of Ann's."""
    return f"/notes/{client.post('/notes', json={'text': 'Buy tea', 'tags': ['home']}).json()['id']}"


def test_signing_up_sends_back_only_the_name(client):
    response = client.post("/users", json={"name": "bo", "password": "long enough"})
    assert (response.status_code, response.json()) == (201, {"name": "bo"})


def test_a_name_is_given_out_once(client):
    assert client.post("/users", json={"name": "ann", "password": "long enough"}).status_code == 409


def test_a_short_password_is_refused_by_name(client):
    response = client.post("/users", json={"name": "bo", "password": "short"})
    assert response.status_code == 422
    assert "password" in response.json()["detail"]


def test_a_wrong_password_gets_no_token(client):
    assert client.post("/tokens", data={"name": "ann", "password": "wrong"}).status_code == 401


def test_notes_need_a_token(client):
    assert client.get("/notes", headers={"authorization": "Bearer wrong"}).status_code == 401


def test_notes_are_private(client, note):
    log_in(client, "bo")
    assert client.get("/notes").json() == []
    assert client.delete(note).status_code == 404


def test_notes_are_filtered_by_tag(client, note):
    client.post("/notes", json={"text": "Ship it", "tags": ["work"]})
    assert [each["text"] for each in client.get("/notes?tag=home").json()] == ["Buy tea"]


def test_a_note_is_edited_and_deleted(client, note):
    assert client.put(note, json={"text": "Buy coffee"}).json()["text"] == "Buy coffee"
    assert client.delete(note).status_code == 204
    assert client.get("/notes").json() == []


def test_an_attachment_comes_back_as_it_was_sent(client, note):
    attachment = client.post(f"{note}/files", files={"file": ("お茶.txt", b"sencha")}).json()
    assert attachment["filename"] == "お茶.txt"
    assert client.get(f"{note}/files/{attachment['id']}").content == b"sencha"
