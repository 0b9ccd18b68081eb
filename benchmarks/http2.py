"""A request over HTTP/2, beside the same on hypercorn, which is built on the same h2 library."""

import re
from pathlib import Path
from statistics import median

from benchmarks.compare import peers_venv_option
from benchmarks.contestants import contestants, install_peers
from benchmarks.harness.processes import BenchmarkError, Server, output_of, pinned, program
from benchmarks.harness.results import Table, benchmark, number_option, progress, record

SERVERS = {"framework": ["--http2"], "hypercorn": []}  # each with the flags that it needs
BROWSER = {
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0",
    "accept": "application/json, text/plain, */*",
    "accept-encoding": "gzip, deflate, br, zstd",
    "accept-language": "en-GB,en;q=0.9",
    "referer": "https://example.com/app/",
    "cookie": "session=0123456789abcdef0123456789abcdef; theme=dark",
}
# Each is a path, the streams open at once on each of the connections, and the request's headers.
LOADS = {
    "plaintext, 1 stream": ("/plaintext", 1, {}),
    "plaintext, 10 streams": ("/plaintext", 10, {}),
    "json, 10 streams": ("/users/7?q=x", 10, BROWSER),
}
CONNECTIONS = 16  # hypercorn ends a connection after 1,000 requests, so each must be given fewer


def cpu_per_request(server: Server, requests: int, path: str, streams: int, headers: dict[str, str]) -> float:
    options = [f"--header={name}: {value}" for name, value in headers.items()]
    options += [f"--requests={requests}", f"--clients={CONNECTIONS}", f"--max-concurrent-streams={streams}"]
    before = server.cpu()
    report = output_of(*pinned(-1), program("h2load"), *options, server.url(path))
    if not re.search(rf"{requests} succeeded.*status codes: {requests} 2xx", report, re.DOTALL):
        raise BenchmarkError(f"Not every request to {path} succeeded:\n{report}")
    return (server.cpu() - before) / requests * 1e6


@benchmark("http2")
@number_option("--rounds", 5, "The figures are the median of this many.")
@number_option("--requests", 4000, "In each measurement.")
@peers_venv_option
def main(rounds: int, requests: int, peers_venv: Path, output: Path) -> None:
    """Measure a request's CPU over HTTP/2 without TLS, under h2load. It takes about a minute."""
    install_peers(peers_venv)
    chosen = [contestants(peers_venv)[name] for name in SERVERS]
    samples: dict[str, list[list[float]]] = {name: [] for name in SERVERS}
    for contestant in chosen * rounds:
        with contestant.start(*SERVERS[contestant.name]) as server:
            found = [cpu_per_request(server, requests, *load) for load in LOADS.values()]
        progress(f"{contestant.name}: {', '.join(f'{each:.0f} µs' for each in found)}")
        samples[contestant.name].append(found)
    ours, theirs = ([*map(median, zip(*samples[name], strict=True))] for name in SERVERS)
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    rows = [["framework", *ours], ["hypercorn", *theirs], ["ratio", *ratios]]
    table = Table("CPU per request over HTTP/2, in µs (lower is better)", ["server", *LOADS], rows)
    record(output, {"cpu": table}, samples)


if __name__ == "__main__":
    main()
