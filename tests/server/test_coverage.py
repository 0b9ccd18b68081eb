"""The recipe in the docs for measuring the coverage of workers."""

import re
import signal
import subprocess
import sys

from coverage import CoverageData

from tests.server.support import get
from tests.support.command import ROOT


def test_coverage_sees_what_a_worker_ran(spawn, project):
    section = (ROOT / "docs/testing.md").read_text().partition("## Coverage")[2]
    settings, command = re.search(r"```toml\n(.*?)```.*?```sh\n(.*?)\n", section, re.DOTALL).groups()
    (project / "pyproject.toml").write_text(f'{settings}include = ["main.py"]\n')
    server = spawn(sys.executable, "-m", *command.split(), "--port", 0, cwd=project)
    assert get(server.port, "/pid")[0] == 200
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    subprocess.run([sys.executable, "-m", "coverage", "combine"], cwd=project, check=True)
    data, source = CoverageData(project / ".coverage"), (project / "main.py").read_text().splitlines()
    data.read()
    ran = {source[number - 1].strip() for number in data.lines(str(project / "main.py"))}
    assert "return os.getpid()" in ran
    assert "raise ValueError(message)" not in ran
