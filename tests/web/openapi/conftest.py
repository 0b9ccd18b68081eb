import pytest

DESKTOP = {"width": 1280, "height": 800}


@pytest.fixture
def open_docs(serve, browser):
    """`open_docs(app)` is its docs page, which must raise no error and get nothing from another server."""
    problems = []

    def open_page(app, viewport=DESKTOP):
        url, page = serve(app).url, browser.new_page(viewport=viewport)
        pytest.importorskip("playwright.sync_api").expect.set_options(timeout=20_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("response", lambda response: url in response.url or problems.append(response.url))
        page.goto(f"{url}/docs")
        return page

    yield open_page
    assert not problems
