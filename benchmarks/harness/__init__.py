"""What the benchmarks share: running a server, loading it, and recording the figures."""
