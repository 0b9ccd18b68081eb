"""The compression benchmark measures the settings that the server uses."""

from benchmarks.compression import Choice, chat, stream_of
from framework.websocket.codecs.deflate import MIN_SIZE, negotiate
from tests.support.wire import CHROME


def test_our_row_has_the_size_that_the_server_sends():
    messages, deflate = stream_of(chat), negotiate([CHROME])
    sent = sum(len(deflate.compress(each) if len(each) >= MIN_SIZE else each) for each in messages)
    assert Choice().send(messages)[0] == 100 * sent / sum(map(len, messages))
