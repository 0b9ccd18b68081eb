from websockets.sync.client import connect


def test_text_and_bytes_come_back_as_they_were_sent(cli):
    with connect(cli("run", "examples.echo:app", "--port", 0).ws_url + "/echo") as ws:
        for message in ("héllo", b"\x00\xff"):
            ws.send(message)
            assert ws.recv(15) == message
