import threading

from examples.assistant import main, model
from tests.jobs import assistant
from tests.support.waiting import until


def test_an_answer_survives_a_refresh_and_is_stopped_from_another_tab(serve, browser, monkeypatch):
    """`benchmarks.job_browser` adds a reload and a kill, in an answer of two minutes."""
    gate, generate = threading.Event(), model.generate

    async def stall_half_way(prompt, so_far):
        count = 0
        async for word in generate(prompt, so_far):
            if (count := count + 1) == len(assistant.WORDS) // 2:
                await until(gate.is_set, 60)
            yield word

    monkeypatch.setattr(model, "WORDS_A_SECOND", 1000)
    monkeypatch.setattr(model, "generate", stall_half_way)
    assistant.play(browser, serve(main.app, workers=2), failures=False, gate=gate)
