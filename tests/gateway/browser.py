"""client.js in Chromium or Node, behind the Python client's interface, so that one scenario drives them all.

A *runtime* has `evaluate(source, *arguments)`, which calls a JavaScript function there, and `callbacks`,
a list of Python functions that JavaScript can call with `callPython(index)`.
"""

import asyncio
import itertools
import json
import os
import subprocess
from contextlib import asynccontextmanager
from functools import cache
from urllib.parse import quote

import pytest

from framework.client import CallError, Event
from framework.javascript import gateway_client
from tests.support.command import ROOT
from tests.support.programs import CHROMIUM_FLAGS, chromium_path, require, unavailable

RELEASE = "5a998d8"

# Objects stay in JavaScript, and Python knows them by their index. What JSON cannot carry is tagged.
_SET_UP = """async (url) => {
  globalThis.Client = (await import(url)).Client;
  globalThis.objects = [];
  const untag = (_, it) => it?.$int ? BigInt(it.$int) : it?.$bytes ? Uint8Array.from(it.$bytes)
    : it?.$callback ? () => callPython(it.$callback - 1) : it;
  const tag = (_, it) => typeof it === "bigint" ? { $int: String(it) }
    : it instanceof Uint8Array ? { $bytes: [...it] } : it;
  globalThis.outcome = (action, index, given) => action(objects[index], JSON.parse(given, untag)).then(
    (value) => JSON.stringify({ value }, tag),
    ({ status, detail, unknown, retryAfter, traceback, stack }) =>
      JSON.stringify({ error: [status, detail, unknown, retryAfter, traceback], stack }),
  );
  globalThis.keep = (object) => objects.push(object) - 1;
  const queue = (source, types, ending) => {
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
  globalThis.start = (url, options) => {
    const live = new Client(url, { ...options, WebSocket: globalThis.Socket ?? WebSocket });
    const when = (wanted, then) => live.on("state", (state, error) => state === wanted && then(error));
    queue(live, ["message", "gap"], (end) => when("closed", end));
    live.settled = new Promise((resolve, reject) => (when("open", resolve), when("closed", reject)));
    live.settled.catch(() => {});  // a refusal can come before the test awaits this
    return live;
  };
  globalThis.subscribe = async (live, name, options) => {
    // The last release's client misses what arrives with the answer, unless its listeners are added first.
    const room = live.subscribe(name, options);
    queue(room, ["message", "join", "leave", "update", "gap", "reset"], (end) => room.on("end", end));
    return room.ready;
  };
}"""

_NODE_MAIN = """
import { createInterface } from "node:readline";
if (process.argv[1] !== "node") globalThis.Socket = (await import("ws")).WebSocket;
const say = (message) => console.log(JSON.stringify(message));
const waiting = [];
globalThis.callPython = (callback) => new Promise((resolve) => (waiting.push(resolve), say({ callback })));
createInterface(process.stdin).on("close", () => process.exit()).on("line", async (line) => {
  const { id, source, value } = JSON.parse(line);
  if (source) say({ id, value: await (0, eval)(source)(...value) });
  else waiting.shift()(value);
});
"""


class _Remote:
    """A JavaScript object: a client, a subscription or a stream."""

    def __init__(self, runtime, index=None):
        self._runtime, self._index = runtime, index

    async def run(self, expression, given=None):
        """The value of a JavaScript expression, in which this object is `it`."""
        source = f"(index, given) => outcome(async (it, given) => {expression}, index, given)"
        text = await self._runtime.evaluate(source, self._index, json.dumps(self._tagged(given)))
        found = json.loads(text, object_hook=_untagged)
        if "error" in found:
            assert found["error"][0], found["stack"]
            raise CallError(*found["error"])
        return found.get("value")

    def _tagged(self, value):
        match value:
            case dict():
                return {key: self._tagged(each) for key, each in value.items()}
            case list():
                return list(map(self._tagged, value))
            case int() if abs(value) >= 2**53:
                return {"$int": str(value)}
            case bytes():
                return {"$bytes": list(value)}
            case _ if callable(value):
                self._runtime.callbacks.append(value)
                return {"$callback": len(self._runtime.callbacks)}
        return value

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (event := await self.run("it.next()")) == "end":
            raise StopAsyncIteration
        return Event(*event)

    async def unsubscribe(self):
        await self.run("it.unsubscribe()")

    async def close(self):
        await self.run("it.close()")


def _untagged(value):
    return int(value["$int"]) if "$int" in value else bytes(value["$bytes"]) if "$bytes" in value else value


class JavaScriptClient(_Remote):
    @property
    def messages(self):
        return self

    async def call(self, name, args=None):
        return await self.run("it.call(...given)", [name, args or {}])

    async def stream(self, name, args=None):
        items = _Remote(self._runtime, await self.run("keep(it.stream(...given))", [name, args or {}]))
        try:
            while not (step := await items.run("it.next()"))["done"]:
                yield step["value"]
        finally:
            await items.run("it.return()")

    async def subscribe(self, name, **options):
        return _Remote(self._runtime, await self.run("keep(await subscribe(it, ...given))", [name, options]))

    async def follow(self, name, **options):
        return _RemoteJob(self._runtime, await self.run("keep(await it.follow(...given))", [name, options]))


class _RemoteJob(_Remote):
    async def __aiter__(self):
        items = _Remote(self._runtime, await self.run("keep(it[Symbol.asyncIterator]())"))
        while not (step := await items.run("it.next()"))["done"]:
            yield step["value"]


@asynccontextmanager
async def javascript_client(
    runtime, url, auth=None, min_delay=0.25, max_delay=10, patience=25, max_held=1000
):
    options = {"minDelay": min_delay * 1000, "maxDelay": max_delay * 1000, "patience": patience * 1000}
    options |= {"maxHeld": max_held, "auth": auth}
    live = JavaScriptClient(runtime, await _Remote(runtime).run("keep(start(...given))", [url, options]))
    try:
        await live.run("it.settled")
        yield live
    finally:
        await live.close()


async def read(source, name):
    """An attribute of a client or a subscription of either kind, with lists for tuples."""
    if isinstance(source, _Remote):
        return await source.run(f"it.{name}")
    value = getattr(source, name)
    return list(map(list, value)) if name == "presence" else value


class Chromium:
    def __init__(self, page):
        self.page, self.callbacks = page, []
        self.errors = []  # that were not caught
        page.on("pageerror", lambda error: self.errors.append(error))

    def evaluate(self, source, *arguments):
        return self.page.evaluate(f"(given) => ({source})(...given)", list(arguments))


@asynccontextmanager
async def chromium():
    """A browser of its own, since these scenarios are async and the `browser` fixture is not."""
    options = {"executable_path": chromium_path(), "ignore_default_args": ["--disable-back-forward-cache"]}
    async with (
        pytest.importorskip("playwright.async_api").async_playwright() as driver,
        await driver.chromium.launch(args=[*CHROMIUM_FLAGS, "--enable-bfcache"], **options) as browser,
    ):
        runtime = Chromium(await browser.new_page())
        await runtime.page.expose_function("callPython", lambda index: runtime.callbacks[index]())
        await runtime.evaluate(_SET_UP, f"data:text/javascript,{quote(gateway_client())}")
        yield runtime


class Node:
    """An uncaught error ends the process, and so fails the test."""

    def __init__(self, process):
        self.callbacks = []
        self._process, self._ids, self._answers = process, itertools.count(), {}

    async def evaluate(self, source, *arguments):
        assert self._process.returncode is None, "Node has crashed."
        answer = self._answers[id := next(self._ids)] = asyncio.Future()
        self._say(id=id, source=source, value=arguments)
        return await asyncio.shield(answer)

    async def listen(self):
        async for line in self._process.stdout:
            if "callback" in (message := json.loads(line)):
                self._say(value=self.callbacks[message["callback"]]())
            else:
                self._answers.pop(message["id"]).set_result(message.get("value"))
        for answer in self._answers.values():
            answer.set_exception(RuntimeError("Node has crashed."))

    def _say(self, **message):
        self._process.stdin.write(json.dumps(message).encode() + b"\n")


@cache
def _node_with_websocket():
    for folder in os.get_exec_path():
        program = os.path.join(folder, "node")
        if os.access(program, os.X_OK):
            check = [program, "-e", "process.exit(globalThis.WebSocket ? 0 : 1)"]
            if subprocess.run(check, check=False).returncode == 0:
                return program
    return None


def _released_client():
    command = [require("git"), "show", f"{RELEASE}:framework/client/client.js"]
    shown = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return shown.stdout or pytest.skip("this checkout has no history")


@asynccontextmanager
async def node(socket, folder):
    """`socket` is "node" for Node's own WebSocket, or "ws" for that package's.

    "released" is the latter with the client of the last release, which open tabs still run after a deploy.
    """
    if socket == "node":
        program = _node_with_websocket() or unavailable("Node 22 or later is not on the path")
    elif (ROOT / ".node").exists():
        program = require("node")
        (folder / "node_modules").symlink_to(ROOT / ".node/node_modules")
    else:
        unavailable("the packages for Node are not installed: make .node")
    (folder / "client.mjs").write_text(_released_client() if socket == "released" else gateway_client())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**24}
    command = [program, "--no-warnings", "--input-type=module", "-e", _NODE_MAIN, socket]
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, **pipes)
    runtime = Node(process)
    listening = asyncio.create_task(runtime.listen())
    try:
        await runtime.evaluate(_SET_UP, (folder / "client.mjs").as_uri())
        yield runtime
    finally:
        process.stdin.close()
        await listening
        await process.wait()
