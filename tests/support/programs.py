"""Outside programs that some tests need."""

import os
import shutil
import socket

import pytest


def require(*names):
    """The path of the first of these programs that is installed. Without one: skip, or in CI, fail."""
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    for name in names:
        if path := shutil.which(name, path=search):
            return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
