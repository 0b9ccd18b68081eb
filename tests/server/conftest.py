"""A project directory with the specimen in it, and servers started there."""

import shutil
import ssl
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import trustme

from tests.server.support import Peer, connect


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "project"
    directory.mkdir()
    shutil.copy(Path(__file__).with_name("specimen.py"), directory / "main.py")
    return directory


@pytest.fixture
def run(cli, project):
    """`run(*flags)` is `framework run` on the specimen, on a free port."""

    def start(*flags, **options):
        return cli("run", "main:app", "--port", 0, "--no-access-log", *flags, **{"cwd": project} | options)

    return start


@pytest.fixture
def run_in_threads(run):
    """Half the cost of `run`, for a test to which the kind of worker makes no difference."""
    return partial(run, "--worker-type", "thread")


@pytest.fixture
def peers(stack):
    """`peers(port, count)` opens WebSockets."""
    return lambda port, count: [stack.enter_context(closing(Peer(connect(port)))) for _ in range(count)]


@pytest.fixture
def certify(project):
    """Writes a new `cert.pem` and `key.pem` to the project, and returns a context that trusts them."""

    def issue():
        authority = trustme.CA()
        certificate = authority.issue_cert("localhost", "127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(project / "cert.pem")
        certificate.private_key_pem.write_to_path(project / "key.pem")
        return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())

    return issue
