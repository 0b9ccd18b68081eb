"""The `framework` command, or any other, as a real process whose output can be waited on."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
FRAMEWORK = [sys.executable, "-P", "-m", "framework"]


class Command:
    def __init__(self, arguments, cwd=ROOT, env=None, launch=subprocess.Popen, **options):
        descriptor, name = tempfile.mkstemp(prefix="framework-test-")
        self._log = Path(name)
        self.process = launch(
            [str(argument) for argument in arguments],
            cwd=cwd,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            start_new_session=True,
            **options,
        )
        os.close(descriptor)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def url(self):
        """Waits until the server is serving."""
        return self.expect(r"Serving on (\S+)")[1]

    @property
    def ws_url(self):
        return self.url.replace("http", "ws", 1)

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def expect(self, pattern, count=1, timeout=20):
        """Wait until the output has matched `count` times, and return that match."""

        def matches():
            ended = self.process.poll() is not None
            found = list(re.finditer(pattern, self.output))[count - 1 :]
            assert found or not ended, f"The command ended without printing {pattern!r}"
            return found

        return wait_for(matches, timeout)[0]

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=20):
        return self.process.wait(timeout)

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        print(self.output)  # pytest shows this if the test failed
        self._log.unlink()
