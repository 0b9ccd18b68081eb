import pytest

from framework.testing import TestClient


@pytest.fixture
def client(stack):
    pytest.importorskip("jinja2")
    from examples.jinja_templates import app

    return stack.enter_context(TestClient(app))


def test_the_home_page_links_to_a_planet(client):
    assert 'href="/planets/Mars"' in client.get("/").text
    assert "Phobos, Deimos" in client.get("/planets/Mars").text


def test_the_error_page_shows_markup_as_text(client):
    response = client.get("/planets/<b>")
    assert response.status_code == 404
    assert "no planet called &lt;b&gt;" in response.text
