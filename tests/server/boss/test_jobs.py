"""Old workers that stay for their jobs."""

import signal

from tests.server.support import alive, append, connect, edit, get, send_get
from tests.support.waiting import wait_for

JOB = """
from framework import Job


@app.job
async def export(job: Job):
    say(f"job began in {os.getpid()}")
    try:
        while not os.path.exists("go"):
            await asyncio.sleep(0.01)
        say(f"job finished in {os.getpid()}")
    except asyncio.CancelledError:
        say(f"job cut in {os.getpid()}")
        raise


@app.get("/export")
async def start_export():
    await export.start(f"export:{os.getpid()}", {})
"""


def begin_job(server, number):
    get(server.port, "/export")
    return int(server.expect(r"job began in (\d+)", number)[1])


def test_jobs_outlast_reloads_until_too_many_old_workers_stay(run, project):
    append(project, JOB)
    server, pids = run("--drain-timeout", 1), []
    for number in (1, 2, 3):
        pids.append(begin_job(server, number))
        server.signal(signal.SIGHUP)
        server.expect("stays until its jobs end", number)
    server.expect(f"job cut in {pids[0]}")
    (project / "go").touch()
    wait_for(lambda: not any(map(alive, pids)))
    assert all(f"job finished in {pid}" in server.output for pid in pids[1:])
    assert "did not finish" not in server.output


SLOW_TO_STOP = """
@app.background
async def tidy():
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.7 if VERSION == "one" else 0)  # beyond --drain-timeout, after a slow request
"""


def test_a_job_is_cut_only_at_its_own_timeout_or_by_a_shutdown(run, project):
    append(project, JOB + SLOW_TO_STOP)
    server = run("--drain-timeout", 1, "--job-drain-timeout", 1.7)  # later than the boss would kill a worker
    old = begin_job(server, 1)
    edit(project / "main.py", '= "one"\n', '= "two"\n')
    with send_get(connect(server.port), "/wait"):
        server.signal(signal.SIGHUP)
        server.expect(f"(?s)job cut in {old}.*lifespan over {old}")
    new = begin_job(server, 2)
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    assert f"job cut in {new}" in server.output
    assert "shutdown was cut short" not in server.output
