"""An app that serves any of its jobs over HTTP, and a client for it."""

import asyncio
import json
import threading
from contextlib import aclosing
from typing import Annotated, Any

import httpx

from framework import App, Body, EventSourceResponse, Header


class Site:
    def __init__(self, serve, exits, settings):
        self.app = app = App()
        self.jobs = {}
        self._serve, self._exits, self.settings = serve, exits, settings

        @app.get("/thread")
        async def thread():
            return threading.get_ident()

        @app.post("/{name}/{room}")
        async def start(name: str, room: str, arguments: Annotated[Any, Body()], key: str | None = None):
            await self.jobs[name].start(room, arguments, key=key)

        @app.delete("/{name}/{room}")
        async def cancel(name: str, room: str):
            await self.jobs[name].cancel(room)

        @app.get("/{name}/{room}")
        async def follow(name: str, room: str, last_event_id: Annotated[str | None, Header()] = None):
            return EventSourceResponse(self.jobs[name].follow(room, since=last_event_id))

    def job(self, **options):
        def register(function):
            job = self.jobs[function.__name__] = self.app.job(**options)(function)
            return job

        return register

    def serve(self, **settings):
        self.server = self._serve(self.app, **self.settings | settings)
        self._connect()
        return self.server

    def _connect(self):
        self.http = httpx.AsyncClient(base_url=self.server.url, verify=False, timeout=20)
        self._exits.push_async_callback(self.http.aclose)

    async def away_from(self, thread):
        """From now on, use a connection to another worker than that thread's."""
        while (await self.http.get("/thread")).json() == thread:
            self._connect()

    async def start(self, job, room="r", key=None, **arguments):
        """Returns the status, which is 200 or 204 for a success."""
        params = {"key": key} if key else {}
        response = await self.http.post(f"/{job.name}/{room}", json=arguments, params=params)
        return "ok" if response.is_success else response.status_code

    async def cancel(self, job, room="r"):
        (await self.http.delete(f"/{job.name}/{room}")).raise_for_status()

    async def events(self, job, room="r", since=None):
        """Each event's fields, with `data` decoded."""
        headers = {"last-event-id": since} if since else {}
        async with self.http.stream("GET", f"/{job.name}/{room}", headers=headers) as response:
            fields = {}
            async for line in response.aiter_lines():
                if line:
                    name, _, fields[name] = line.partition(": ")
                elif "data" in fields:
                    yield fields | {"data": json.loads(fields.pop("data"))}
                    fields = {}

    async def first(self, job, room="r", since=None):
        async with aclosing(self.events(job, room, since)) as events:
            return await anext(events)

    async def outcome(self, job, room="r", since=None):
        """The items, the status and the status of any error."""
        *items, end = [event["data"] async for event in self.events(job, room, since)]
        return items, end["status"], end["error"] and end["error"]["status"]


async def opened(gate):
    """Waits on a worker's loop for a `threading.Event` of the test's."""
    while not gate.is_set():
        await asyncio.sleep(0.005)
