"""How long a drain and a dev reload take, and how a reload spreads its closes.

python -m benchmarks.deploys
"""

import selectors
import shutil
import signal
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path

from tests.server import specimen
from tests.server.support import Peer, connect, edit, get, read_response, send_get, traffic
from tests.support.command import FRAMEWORK, Command
from tests.support.waiting import wait_for

ROUNDS = 7


@contextmanager
def serving(*arguments, websockets):
    with ExitStack() as stack:
        source = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "main.py"
        shutil.copy(specimen.__file__, source)
        stack.enter_context(redirect_stdout(None))  # closing a command prints its output
        command = Command([*FRAMEWORK, *arguments, "main:app", "--port", 0], cwd=source.parent)
        server = stack.enter_context(closing(command))
        peers = [stack.enter_context(closing(Peer(connect(server.port)))) for _ in range(websockets)]
        yield server, source, peers


def drain():
    with serving("run", "--workers", 2, websockets=10) as (server, _, peers), connect(server.port) as idle:
        read_response(send_get(idle))
        started = time.monotonic()
        server.signal(signal.SIGTERM)
        for peer in peers:
            peer.close_code()
        server.process.wait()
        return time.monotonic() - started


def dev_reload():
    with serving("dev", websockets=1) as (server, source, _):
        started = time.monotonic()
        edit(source, '"one"', '"two"')
        wait_for(lambda: get(server.port) == (200, "two"))
        return time.monotonic() - started


def reload():
    with (
        serving("run", "--workers", 4, websockets=400) as (server, _, peers),
        traffic(server.port) as answers,
        selectors.DefaultSelector() as selector,
    ):
        for peer in peers:
            selector.register(peer.socket, selectors.EVENT_READ, peer)
        server.signal(signal.SIGHUP)
        codes, times = Counter(), []
        while len(times) < len(peers):
            for key, _ in selector.select():
                selector.unregister(key.fileobj)
                times.append(time.monotonic())
                codes[int(key.data.close_code())] += 1
    peak = max(sum(start <= each <= start + 0.1 for each in times) for start in times)
    shares = sorted(Counter(peer.pid for peer in peers).values())
    return (
        f"shares {shares}, codes {dict(codes)} over {times[-1] - times[0]:.2f} s, "
        f"at most {peak} in 100 ms, answers {dict(answers)}"
    )


if __name__ == "__main__":
    for measure in (drain, dev_reload):
        seconds = [measure() for _ in range(ROUNDS)]
        print(f"{measure.__name__}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")
    for _ in range(3):
        print("reload:", reload())
