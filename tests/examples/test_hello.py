import httpx


def test_it_greets(cli):
    url = cli("run", "examples.hello:app", "--port", 0).url
    assert httpx.get(url).text == "Hello, world!"
    assert httpx.get(f"{url}/hello/Zoë?times=2").json() == {"greeting": "Hello, Zoë!!"}
