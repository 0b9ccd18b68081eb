"""Forms written byte by byte, and refusals."""

MULTIPART = {"content-type": "multipart/form-data; boundary=cut"}
URLENCODED = {"content-type": "application/x-www-form-urlencoded"}


def multipart(*parts, boundary=b"cut"):
    """Each part is the rest of its head after `form-data; `, and its content."""
    start = b"--" + boundary + b"\r\nContent-Disposition: form-data; "
    return b"".join(start + head.encode() + b"\r\n\r\n" + data + b"\r\n" for head, data in parts) + (
        b"--" + boundary + b"--\r\n"
    )


def refusal(response, status=422):
    assert response.status_code == status, response.text
    return response.json()["detail"]
