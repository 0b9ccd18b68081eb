"""A blocking client that shows every message of the gateway's wire."""

import itertools
import json

from websockets.sync.client import connect


class WirePeer:
    def __init__(self, stack, server, client=None, sock=None, **auth):
        url = f"{server.url.replace('http', 'ws')}/live"
        options = {"sock": sock, "max_queue": 1 if sock else None, "max_size": None, "close_timeout": 0.2}
        self.ws = stack.enter_context(
            connect(url, subprotocols=["framework.v1"], compression=None, **options)
        )
        self._ids = itertools.count(1)
        self.ask("hello", auth=auth, client=client)
        assert self.next()["type"] == "result"

    def ask(self, type, **fields):
        self.ws.send(json.dumps({"id": (id := next(self._ids)), "type": type, **fields}))
        return id

    def next(self):
        while (message := json.loads(self.ws.recv(20)))["type"] == "pong":
            pass
        return message

    def take(self, count):
        """The next messages, each as its type and its data or status."""
        messages = [self.next() for _ in range(count)]
        return [(each["type"], each.get("status", each.get("data"))) for each in messages]

    def until(self, type):
        while (message := self.next())["type"] != type:
            pass
        return message

    def subscribe(self, room, **fields):
        """Returns the first state."""
        self.ask("subscribe", room=room, **fields)
        assert self.take(1) == [("result", None)]
        state = self.next()
        assert state["type"] == "state"
        return state

    def send_call(self, name, **args):
        return self.ask("call", name=name, key="k" * 16, args=args)

    def call(self, name, **args):
        """Returns the result, or the status of an error. Events that come before it are dropped."""
        id = self.send_call(name, **args)
        while (message := self.next()).get("id") != id:
            pass
        return message.get("status", message.get("data"))
