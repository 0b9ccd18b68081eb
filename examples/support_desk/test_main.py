import asyncio
import hashlib
from contextlib import asynccontextmanager

import pytest

from framework.client import CallError
from framework.testing import AsyncTestClient

from . import main, manage

ANN, BOB, CY = 1, 2, 3


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    """The default database is a file in the working directory, so each test gets its own."""
    if main.DATABASE_URL != "sqlite+aiosqlite:///desk.db":
        pytest.skip("These tests would write to the database in DESK_DATABASE_URL.")
    monkeypatch.chdir(tmp_path)
    # The real hash is slow on purpose.
    monkeypatch.setattr(hashlib, "scrypt", lambda secret, salt, **_: hashlib.sha256(salt + secret).digest())
    manage.demo([], standalone_mode=False)


@asynccontextmanager
async def logged_in(server, name):
    async with server.another() as device:
        credentials = {"email": f"{name}@example.com", "password": "helpdesk"}
        (await device.post("/login", json=credentials)).raise_for_status()
        async with device.gateway("/live") as live:
            yield live


async def status_of(attempt):
    with pytest.raises(CallError) as refused:
        await attempt
    return refused.value.status


def test_a_new_ticket_is_private_until_its_owner_shares_it():
    async def story():
        async with (
            AsyncTestClient(main.app) as server,
            logged_in(server, "ann") as ann,
            logged_in(server, "bob") as bob,
        ):
            desk = await bob.subscribe("desk")
            id = await ann.call("create", {"customer": "Zoe", "subject": "Printer", "text": "It is on fire."})
            assert await status_of(bob.subscribe(f"ticket:{id}")) == 403
            assert await status_of(bob.call("comment", {"id": id, "text": "Hello"})) == 403

            await ann.call("set_access", {"id": id, "agent_id": BOB, "allowed": True})
            state = await anext(event.data async for event in desk if event.type == "state")
            assert state["tickets"][0]["subject"] == "Printer"
            assert state["team"][0] == {"id": ANN, "name": "Ann Okafor"}  # and no other column
            assert await status_of(bob.call("set_access", {"id": id, "agent_id": CY, "allowed": True})) == 403

    asyncio.run(story())


def test_a_cookie_stops_working_when_its_device_logs_in_again_or_out():
    async def story():
        async with AsyncTestClient(main.app) as client:
            wrong = await client.post("/login", json={"email": "ann@example.com", "password": "guess"})
            assert wrong.status_code == 401
            credentials = {"email": "Ann@Example.com ", "password": "helpdesk"}
            logins = [await client.post("/login", json=credentials) for _ in range(2)]
            await client.post("/logout")
            for login in logins:
                async with client.another(cookies={"desk_token": login.cookies["desk_token"]}) as device:
                    with pytest.raises(CallError, match="Log in first"):
                        async with device.gateway("/live"):
                            pass

    asyncio.run(story())
