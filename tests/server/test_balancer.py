"""Two servers on one Redis, replaced in turn behind HAProxy as the deployment page configures it."""

import asyncio
import itertools
import os
import re
import signal
from contextlib import closing

import httpx
import pytest

from framework.client import Client
from tests.support.command import ROOT
from tests.support.programs import free_port, require
from tests.support.redis import RedisServer
from tests.support.waiting import until

APP = """
import asyncio, os
from framework import App, EventSourceResponse, Peer, Room, RoomOptions

app = App(rooms={"chat": RoomOptions(history=10_000)})
live = app.gateway("/live")

@app.post("/pid")
async def pid():
    return os.getppid()

@app.post("/tokens")
async def tokens():
    async def stream():
        for number in range(41):
            await asyncio.sleep(0.04)
            yield number

    return EventSourceResponse(stream())

@live.room("chat")
async def chat(peer: Peer, room: Room) -> None:
    await room.join(peer)

@live.call
async def say(text: str) -> None:
    await asyncio.sleep(0.02)
    await app.room("chat").publish(text)
"""


@pytest.mark.timeout(120)
def test_replacing_each_server_loses_no_request_stream_call_or_message(cli, spawn, stack, tmp_path):
    haproxy, redis = require("haproxy"), stack.enter_context(closing(RedisServer(tmp_path)))
    front, ports = free_port(), [(free_port(), free_port()) for _ in range(2)]
    config = re.search(r"```haproxy\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    config = config.replace("bind :80", f"bind 127.0.0.1:{front}").replace("inter 1s", "inter 100ms")
    for number, (port, metrics) in enumerate(ports, 1):
        config = config.replace(
            f"10.0.0.{number}:8000 check port 9100", f"127.0.0.1:{port} check port {metrics}"
        )
    (tmp_path / "haproxy.cfg").write_text(config.replace("defaults\n", "defaults\n    timeout check 3s\n"))
    (tmp_path / "main.py").write_text(APP)

    def start(port, metrics):
        flags = ["--port", port, "--metrics-port", metrics, "--backplane", redis.url, "--drain-delay", 1.5]
        return cli("run", "main:app", "--no-access-log", *flags, cwd=tmp_path)

    servers = [start(*each) for each in ports]
    assert all(server.url for server in servers)
    balancer = spawn(haproxy, "-W", "-db", "-f", tmp_path / "haproxy.cfg")
    balancer.expect("Loading success")
    pids, said, done = set(), [], False

    def deploy():
        for name, server, each in zip(("one", "two"), servers, ports, strict=True):
            os.killpg(server.process.pid, signal.SIGTERM)  # as systemd does
            assert server.wait() == 0
            assert not re.search("WARNING|replacing it", server.output)
            returns = balancer.output.count(f"app/{name} is UP")
            assert start(*each).url
            balancer.expect(f"app/{name} is UP", returns + 1)

    async def ask(http):
        while not done:
            pids.add((await http.post("/pid")).raise_for_status().json())
            await asyncio.sleep(0.03)

    async def stream(http):
        while not done:
            assert (await http.post("/tokens")).text.count("data:") == 41

    async def talk(live, name):
        for number in itertools.takewhile(lambda _: not done, itertools.count()):
            await live.call("say", {"text": f"{name} {number}"})
            said.append(f"{name} {number}")

    async def hear(room):
        heard = []
        async for event in room:
            if event.type == "state":  # after each reconnect
                continue
            assert event.type == "message"
            if event.data == "end":
                break
            heard.append(event.data)
        return heard

    async def main():
        nonlocal done
        url = f"ws://127.0.0.1:{front}/live"
        async with (
            httpx.AsyncClient(base_url=f"http://127.0.0.1:{front}", verify=False, timeout=20) as http,
            Client(url) as ann,
            Client(url) as bob,
        ):
            hearing = asyncio.gather(*[hear(await live.subscribe("chat")) for live in (ann, bob)])
            load = asyncio.gather(
                ask(http), ask(http), stream(http), stream(http), talk(ann, "a"), talk(bob, "b")
            )
            await asyncio.to_thread(deploy)
            await until(lambda: load.done() or pids - {server.process.pid for server in servers})
            done = True
            await load
            await ann.call("say", {"text": "end"})
            return await hearing

    hers, his = asyncio.run(main())
    assert hers == his
    assert sorted(hers) == sorted(said)
    assert pids - {server.process.pid for server in servers}
    assert len(said) > 20
