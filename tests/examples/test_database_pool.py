from concurrent.futures import ThreadPoolExecutor

import pytest

from framework.testing import TestClient


def test_notes_from_two_workers_outlive_a_restart(tmp_path, monkeypatch):
    pytest.importorskip("aiosqlite")
    from examples.database_pool import app

    monkeypatch.setenv("NOTES_DB", str(tmp_path / "notes.db"))
    texts = [f"'); note {number}" for number in range(10)]
    with TestClient(app, workers=2) as client, ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda text: client.post("/notes", json={"text": text}).status_code, texts)) == {
            201
        }
    with TestClient(app) as client:
        assert sorted(note["text"] for note in client.get("/notes").json()) == texts
