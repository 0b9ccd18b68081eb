"""Running the `framework` command without importing it each time, which takes longer than most tests.

One process imports it, and forks for each test. From there on the command is as real as any: it has its own
session, directory and environment, starts its workers, and exits through the interpreter.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys

IMPORTED_AT_FIRST_USE = [  # by many of the tests' servers
    "framework.http.http1.httptools_codec",
    "framework.inspector.worker",
    "framework.server.metrics.endpoint",
    "framework.websocket.codecs.fast_codec",
]


class ForkServer:
    def __init__(self):
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-u", __file__]
            self._process = subprocess.Popen(command, stdin=theirs, start_new_session=True)

    def launch(self, arguments, cwd, env, stdout, **_):
        """Takes the place of `subprocess.Popen`, for `Command`."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno(), stdout])
        ours.sendall(json.dumps([arguments, cwd, env], default=str).encode() + b"\n")
        return Forked(ours)

    def close(self):
        self._socket.close()
        self._process.wait()


class Forked:
    """What the tests use of a `Popen`. The process's parent reports its pid, and later its status."""

    def __init__(self, reports):
        self._reports = reports
        self.pid, self.returncode = self._read(), None

    def _read(self):
        return int(self._reports.recv(10, socket.MSG_WAITALL))

    def poll(self, timeout=0):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._reports, select.POLLIN)
            if poller.poll(timeout and timeout * 1000):
                with self._reports:
                    self.returncode = self._read()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("framework", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


def fork_for_each_request():
    """Returns only in a command's process, and gives its arguments."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=0) as requests:
        while descriptors := socket.recv_fds(requests, 1, 2)[1]:
            if not os.fork():
                break
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)  # it gets the number 0
    reports, log = descriptors
    os.dup2(log, 1), os.dup2(log, 2), os.close(log)
    with open(reports, "rb") as request:
        arguments, cwd, env = json.loads(request.readline())
        if pid := os.fork():
            os.write(reports, b"%10d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        os.setsid()
        os.write(reports, b"%10d" % os.getpid())
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    return arguments


if __name__ == "__main__":
    from framework.server.cli import main

    for name in IMPORTED_AT_FIRST_USE:
        importlib.import_module(name)
    gc.freeze()
    main(fork_for_each_request(), "framework")
