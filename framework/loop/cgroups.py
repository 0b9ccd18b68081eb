"""The CPU quotas that Linux's control groups put on this process, as containers and systemd do."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Version 2 has the quota and its period in one file, and version 1 in two.
_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """In cores, of our own group and each above it. In a container, only the topmost may be visible."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        for controller in _FILES.keys() & controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                folder = root / "sys/fs/cgroup" / controller / group
                with suppress(OSError, ValueError):  # no quota is "max", or in version 1, -1
                    words = " ".join((folder / name).read_text() for name in _FILES[controller]).split()
                    quota, period = map(int, words)
                    if quota > 0:
                        yield quota / period
