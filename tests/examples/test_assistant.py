from tests.jobs import assistant


def test_an_answer_survives_a_refresh_and_is_stopped_from_another_tab(browser, stack):
    """`benchmarks.job_browser` adds a reload and a kill, in an answer of two minutes."""
    assistant.play(browser, assistant.serve(stack, words_a_second=40), failures=False)
