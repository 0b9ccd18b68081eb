"""How long the garbage collector, and the inspector, stop a worker that has a crowd of gateway sockets."""

import json
import random
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.gateway import Socket
from benchmarks.harness.processes import BenchmarkError, Server, allow_descriptors, framework_command, serving
from benchmarks.harness.results import Cell, Table, benchmark, number_option, progress, record

TARGET_MS = 250


def connect(server: Server, number: int) -> Socket:
    """A user in a room of about 25, a room of about 3, and a room of their own."""
    client = Socket(server, "/live")
    client.ask("hello", auth={"user": f"user{number}"}, client=f"{number:016}")
    for room in f"team:{number % 400}", f"ticket:{number // 3}", f"drafts:{number}":
        client.ask("subscribe", room=room)
    client.skip_to(f'"state","room":"drafts:{number}"')
    return client


@benchmark("gateway_pauses")
@number_option("--sockets", 10_000, "Open at once, on one worker.")
@number_option("--rounds", 2, "How many times half of them are replaced.")
def main(sockets: int, rounds: int, output: Path) -> None:
    """Open sockets with three rooms each, and replace half of them at random. It takes about a minute."""
    allow_descriptors(sockets + 1000)
    app = "benchmarks.gateway_pauses_app:app"
    command = framework_command(app, "--workers", 1, "--ping-interval", 0)  # these clients answer no ping
    with serving(command) as server, ExitStack() as stack:

        def objects() -> Counter[str]:
            return Counter(json.loads(server.get("/objects")))

        connect(server, sockets * (rounds + 1)).close()  # whatever is loaded on first use is no socket's cost
        empty = objects()
        server.get("/collections")
        clients = [stack.enter_context(closing(connect(server, number))) for number in range(sockets)]
        rng, number = random.Random(0), sockets
        for _ in range(rounds):
            for index in rng.sample(range(sockets), sockets // 2):
                clients[index].close()
                clients[index] = stack.enter_context(closing(connect(server, number := number + 1)))
        cpu, began = server.cpu(), time.perf_counter()
        server.get("/peers")
        asking, asking_cpu = time.perf_counter() - began, server.cpu() - cpu
        natural = json.loads(server.get("/collections"))
        held = objects() - empty
        forced = json.loads(server.get("/collections"))
        progress(", ".join(f"{name} {count / sockets:.1f}" for name, count in held.most_common(20)))

    longest = max(seconds for seconds, _, _ in natural) * 1000
    left_over = sum(freed for _, _, freed in natural + forced) / (number - sockets)
    rows: list[list[Cell]] = [
        ["The longest collection, ms", longest],
        ["The most CPU in one collection, ms", max(cpu for _, cpu, _ in natural) * 1000],
        ["A forced collection of every object, ms", max(seconds for seconds, _, _ in forced) * 1000],
        ["Objects that the collector tracks, for each socket", held.total() / sockets],
        ["Objects left to it by each socket that closed", left_over],
        ["live.peers() and app.rooms_in_use() together, ms", asking * 1000],
        ["The CPU that they took, ms", asking_cpu * 1000],
    ]
    record(output, {"pauses": Table(f"{sockets:,} sockets with three rooms each", ["", "measured"], rows)})
    if longest > TARGET_MS:
        raise BenchmarkError(f"A collection took {longest:.0f} ms, and none may take over {TARGET_MS}.")


if __name__ == "__main__":
    main()
