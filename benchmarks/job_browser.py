"""A long answer in Chromium, through a page refresh, a second tab, a reload and a killed worker."""

import io
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from benchmarks.harness.results import Table, benchmark, number_option, record
from tests.jobs import assistant
from tests.support.programs import chromium


@benchmark("job_browser")
@number_option("--seconds", 120, "Length of the answer.")
def main(seconds: int, output: Path) -> None:
    """Serve the assistant example with default settings, and fail unless both tabs show its exact answer."""
    with redirect_stdout(io.StringIO()), ExitStack() as stack:  # each process's log is printed as it ends
        browser, server = (
            stack.enter_context(chromium()),
            assistant.serve(stack, len(assistant.WORDS) / seconds),
        )
        began = time.monotonic()
        assistant.play(browser, server, failures=True)
        row = ["Exact in both tabs", len(assistant.WORDS), time.monotonic() - began]
    record(output, {"answer": Table("An answer through failures", ["", "words", "seconds"], [row])})


if __name__ == "__main__":
    main()
