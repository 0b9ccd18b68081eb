"""client.js in Chromium, behind the interface of the Python client, so that one scenario drives both."""

from contextlib import asynccontextmanager

import pytest

from framework.client import CallError, Event
from tests.support.programs import require

_SET_UP = """async () => {
  const { Client } = await import("/live/client.js");
  window.outcome = (promise) => promise.then(
    (value) => ({ value }),
    (it) => ({ error: [it.status, it.detail, it.unknown, it.retryAfter], stack: it.stack }),
  );
  window.queue = (source, types, ending) => {
    const [events, waiting] = [[], []];
    const put = (event) => (waiting.length ? waiting.shift()(event) : events.push(event));
    for (const type of types) {
      source.on(type, (data, event) => put([type, data, event?.cursor]));
    }
    ending((error) => put(error ?? "end"));
    source.next = async () => {
      const event = events.shift() ?? await new Promise((resolve) => waiting.push(resolve));
      if (event instanceof Error) throw event;
      return event;
    };
  };
  window.start = ([url, options, fresh]) => {
    const live = new Client(url, { ...options, ...(fresh && { auth: () => window[fresh]() }) });
    const when = (wanted, then) => live.on("state", (state, error) => state === wanted && then(error));
    queue(live, ["message", "gap"], (end) => when("closed", end));
    live.settled = new Promise((resolve, reject) => (when("open", resolve), when("closed", reject)));
    live.settled.catch(() => {});  // a refusal can come before the test awaits this
    return live;
  };
  window.subscribe = (live, [name, options]) => {
    const room = live.subscribe(name, options);
    queue(room, ["message", "join", "leave", "update", "gap"], (end) => room.on("end", end));
    return room;
  };
}"""


async def _value(handle, expression, argument=None):
    found = await handle.evaluate(f"(it, argument) => outcome((async () => {expression})())", argument)
    if "error" in found:
        assert found["error"][0], found["stack"]
        raise CallError(*found["error"])
    return found["value"]


class _Remote:
    def __init__(self, handle):
        self._handle = handle

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (event := await _value(self._handle, "it.next()")) == "end":
            raise StopAsyncIteration
        return Event(*event)

    async def read(self, name):
        return await _value(self._handle, f"it.{name}")

    async def unsubscribe(self):
        await _value(self._handle, "it.unsubscribe()")


class BrowserClient(_Remote):
    @property
    def messages(self):
        return self

    async def call(self, name, args=None):
        return await _value(self._handle, "it.call(...argument)", [name, args or {}])

    async def stream(self, name, args=None):
        items = await self._handle.evaluate_handle("(it, given) => it.stream(...given)", [name, args or {}])
        try:
            while not (step := await _value(items, "it.next()"))["done"]:
                yield step["value"]
        finally:
            await _value(items, "it.return()")

    async def subscribe(self, name, **options):
        room = await self._handle.evaluate_handle("(it, given) => subscribe(it, given)", [name, options])
        await _value(room, "void await it.ready")
        return _Remote(room)

    async def close(self):
        await _value(self._handle, "it.close()")


@asynccontextmanager
async def chromium_page():
    """A browser of its own, since these scenarios are async and the `browser` fixture is not."""
    path = require("chromium", "chromium-browser", "google-chrome")
    async with (
        pytest.importorskip("playwright.async_api").async_playwright() as driver,
        await driver.chromium.launch(executable_path=path) as browser,
    ):
        yield await browser.new_page()


@asynccontextmanager
async def visiting(page, url):
    def note(error):
        errors.append(error)

    errors = []
    page.on("pageerror", note)
    try:
        await page.goto(url)
        await page.evaluate(_SET_UP)
        yield page
    finally:
        page.remove_listener("pageerror", note)
    assert errors == []


@asynccontextmanager
async def browser_client(page, url, auth=None, min_delay=0.25, max_delay=10, patience=25, max_held=1000):
    options = {"minDelay": min_delay * 1000, "maxDelay": max_delay * 1000, "patience": patience * 1000}
    fresh = f"auth{id(auth)}" if callable(auth) else None
    if fresh:
        await page.expose_function(fresh, auth)
    options |= {"maxHeld": max_held, "auth": None if fresh else auth}
    live = BrowserClient(handle := await page.evaluate_handle("given => start(given)", [url, options, fresh]))
    try:
        await _value(handle, "it.settled")
        yield live
    finally:
        await live.close()


async def read(source, name):
    """An attribute of a client or a subscription of either kind, with lists for tuples."""
    if isinstance(source, _Remote):
        return await source.read(name)
    value = getattr(source, name)
    return list(map(list, value)) if name == "presence" else value
