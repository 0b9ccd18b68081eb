from examples.server_sent_events import app
from framework.testing import TestClient


def test_the_page_counts_down(serve, browser):
    page = browser.new_page()
    page.goto(f"{serve(app).url}/?start=1")
    page.get_by_text("Lift-off").wait_for()
    assert page.evaluate("source.readyState == EventSource.CLOSED")


def test_it_resumes_after_the_last_event():
    with (
        TestClient(app) as client,
        client.stream("GET", "/countdown", headers={"last-event-id": "5"}) as response,
    ):
        assert next(response.iter_lines()) == "id: 4"
