"""A raw TCP server that answers each line in capitals, with no HTTP in it.

Run `python examples/line_server.py [PORT]`, then `nc 127.0.0.1 9000`.
"""

import sys
from contextlib import suppress

from framework.channel import (
    ChannelHandler,
    ChannelHandlerContext,
    ChannelPipeline,
    LineDecoder,
    LineTooLong,
    ServerBootstrap,
)
from framework.loop import EventLoopGroup


class Shout(ChannelHandler):
    def channel_read(self, ctx: ChannelHandlerContext, line: bytes) -> None:
        ctx.write(line.decode(errors="replace").upper().encode() + b"\n")

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        # Take no more lines from a client that is not reading its answers.
        if ctx.channel.writable:
            ctx.resume_reading()
        else:
            ctx.pause_reading()

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        if isinstance(error, LineTooLong):
            ctx.write(f"{error}\n".encode())
            ctx.close()
        else:
            ctx.fire_exception_caught(error)


def initialize(pipeline: ChannelPipeline) -> None:
    pipeline.add_last("lines", LineDecoder(max_length=1024))
    pipeline.add_last("shout", Shout())


def main(port: int) -> None:
    with EventLoopGroup(name="worker") as workers, EventLoopGroup(1, name="boss") as boss:
        listener = ServerBootstrap().group(boss, workers).child_handler(initialize).bind("127.0.0.1", port)
        with suppress(KeyboardInterrupt):
            print(f"Serving on 127.0.0.1:{listener.address[1]}")
            workers.terminated.result()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 9000)
