"""A custom pipeline stage that limits how fast each client may send, over HTTP and WebSocket alike.

Run `framework run examples.pipeline_stage:app`, then `curl --data-binary @FILE localhost:8000/upload`.
"""

from framework import App, Request
from framework.channel import ChannelHandler, ChannelHandlerContext, ChannelPipeline

app = App()


class Throttle(ChannelHandler):
    """After each read, pauses for the time that those bytes are worth. TCP slows the client down."""

    def __init__(self, bytes_per_second: int) -> None:
        self.rate = bytes_per_second

    def channel_read(self, ctx: ChannelHandlerContext, message: bytes) -> None:
        ctx.fire_channel_read(message)
        ctx.pause_reading()
        ctx.loop.call_later(len(message) / self.rate, ctx.resume_reading)


@app.pipeline
def throttle(pipeline: ChannelPipeline) -> None:
    # Before the codec a stage sees bytes, and it stays in place when a connection becomes a WebSocket.
    pipeline.add_before("codec", "throttle", Throttle(bytes_per_second=1_000_000))


@app.post("/upload")
async def upload(request: Request) -> dict[str, int]:
    return {"received": len(await request.body())}
