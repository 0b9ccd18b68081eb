"""Workers that are slow to start, too old or too large, and how many there are."""

import os
import re
import signal
from dataclasses import replace

import pytest

from framework.loop.group import cpu_quotas
from framework.server.server import Server
from framework.server.settings import Settings
from tests.server.support import alive, append, edit, get, traffic, worker_pids
from tests.support.waiting import wait_for


def test_a_lifespan_that_hangs_fails_the_start_and_the_log_says_where(run_in_threads, project):
    (project / "hold-start").touch()
    server = run_in_threads("--startup-timeout", 1)
    assert server.wait() == 1
    server.expect(r'(?s)still starting.*--startup-timeout.*main\.py", line \d+, in lifespan')


def test_a_replacement_whose_import_hangs_is_logged_and_tried_again(project, monkeypatch, caplog):
    monkeypatch.chdir(project)
    append(project, "while os.path.exists('hold-import'):\n    time.sleep(0.01)\n")
    with Server("main:app", Settings(port=0, access_log=False)) as server:
        port = server.listener.address[1]
        victim = int(get(port, "/pid")[1])

        def logged():
            """The limit is too short for a slow machine to reach the app, so it grows with each try."""
            seconds = 1 + caplog.text.count("next try")
            server.supervisor.settings = replace(server.settings, startup_timeout=seconds)
            return re.search(r'(?s)did not start; next try.*main\.py", line \d+ in <module>', caplog.text)

        assert not logged()
        (project / "hold-import").touch()
        os.kill(victim, signal.SIGKILL)
        wait_for(logged, 40)
        server.supervisor.settings = server.settings
        (project / "hold-import").unlink()
        assert get(port) == (200, "one")


def test_old_workers_are_replaced_one_at_a_time_with_no_failed_request(run):
    server = run("--workers", 2, "--max-worker-age", 0.1)
    with traffic(server.port) as answers:
        server.expect("lifespan over", 2, timeout=50)
    assert answers.keys() == {"one"}
    steps = re.findall("starting |lifespan over", server.output)
    assert steps[2:6] == ["starting ", "lifespan over"] * 2


def test_a_worker_that_has_grown_is_replaced_but_only_by_one_that_starts(run, project):
    append(project, "@app.get('/grow')\nasync def grow():\n    app.ballast = b'x' * (100 << 20)\n")
    server = run("--max-worker-memory", 100 << 20)
    get(server.port, "/grow")
    server.expect("passed --max-worker-memory")
    wait_for(lambda: not alive(worker_pids(server)[0]))
    edit(project / "main.py", '"one"', "missing")
    get(server.port, "/grow")
    server.expect("stays, as its successor did not start")
    assert get(server.port) == (200, "one")


def test_a_memory_limit_that_no_worker_could_meet_replaces_none(run):
    server = run("--max-worker-memory", 1 << 20)
    server.expect("just to start")
    assert len(worker_pids(server)) == 1


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, [0.5]),
        (
            "4:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cpu_quotas_are_read_from_either_version_of_control_groups(tmp_path, membership, files, quotas):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cpu_quotas(tmp_path)) == quotas


def test_auto_keeps_to_the_quota(monkeypatch):
    monkeypatch.setattr("framework.loop.group.cpu_quotas", lambda: [8, 0.5])
    assert Settings.parse({"workers": "auto"}, {}).workers == 1
