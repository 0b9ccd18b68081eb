"""Serving one handler, and forms written byte by byte."""

from framework import App
from framework.testing import TestClient

MULTIPART = {"content-type": "multipart/form-data; boundary=cut"}
URLENCODED = {"content-type": "application/x-www-form-urlencoded"}


def client_for(stack, handler, path="/"):
    """A client of an app that serves `handler` for GET and POST."""
    app = App()
    app.route(path, ["GET", "POST"])(handler)
    return stack.enter_context(TestClient(app))


def multipart(*parts, boundary=b"cut"):
    """Each part is the rest of its head after `form-data; `, and its content."""
    start = b"--" + boundary + b"\r\nContent-Disposition: form-data; "
    return b"".join(start + head.encode() + b"\r\n\r\n" + data + b"\r\n" for head, data in parts) + (
        b"--" + boundary + b"--\r\n"
    )


def refusal(response, status=422):
    assert response.status_code == status, response.text
    return response.json()["detail"]
