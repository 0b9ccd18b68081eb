import random
import sys
from typing import Generic, TypeVar

import pytest

from framework.channel import ChannelHandler, EmbeddedChannel, IdleHandler
from tests.support.handlers import Recorder


class Tag(ChannelHandler):
    def __init__(self, tag):
        self.tag = tag


class TagIn(Tag):
    def channel_read(self, ctx, message):
        ctx.fire_channel_read([*message, self.tag])

    def user_event(self, ctx, event):
        ctx.fire_user_event([*event, self.tag])


class TagOut(Tag):
    def write(self, ctx, message):
        ctx.write([*message, self.tag])


class TagBoth(TagIn, TagOut):
    pass


class Failing(ChannelHandler):
    def channel_read(self, ctx, message):
        raise ValueError("in")

    def write(self, ctx, message):
        raise ValueError("out")


@pytest.mark.parametrize("seed", range(10))
def test_live_changes_keep_the_order_that_a_list_would(seed):
    rng, model, last = random.Random(seed), [], Recorder()
    with EmbeddedChannel() as channel:
        pipeline = channel.pipeline
        for step in range(100):
            name, new = f"n{step}", rng.choice([Tag, TagIn, TagOut, TagBoth])(step)
            at = rng.randrange(len(model) or 1)
            match rng.randrange(8 if model else 2):
                case 0:
                    pipeline.add_first(name, new)
                    model.insert(0, (name, new))
                case 1:
                    pipeline.add_last(name, new)
                    model.append((name, new))
                case 2:
                    pipeline.add_before(model[at][0], name, new)
                    model.insert(at, (name, new))
                case 3:
                    pipeline.add_after(model[at][0], name, new)
                    model.insert(at + 1, (name, new))
                case 4:
                    pipeline.replace(model[at][0], new)
                    model[at] = (model[at][0], new)
                case _:
                    pipeline.remove(model.pop(at)[0])
            assert [(name, pipeline[name]) for name in pipeline.names] == model
            inward = [each.tag for _, each in model if isinstance(each, TagIn)]
            channel.write_inbound([])
            channel.write_outbound([])
            assert channel.inbound.pop() == inward
            assert channel.outbound.pop() == [each.tag for _, each in model[::-1] if isinstance(each, TagOut)]
            pipeline.add_last("last", last)
            pipeline.head.fire_user_event([])
            assert last.events[-1] == inward
            pipeline.remove("last")


def test_a_handler_that_does_not_override_an_event_costs_no_call():
    def depths(bystanders):
        def measure(*_):
            frame, depth = sys._getframe(), 0
            while frame := frame.f_back:
                depth += 1
            found.append(depth)

        found = []
        writer = type("Writer", (ChannelHandler,), {"write": measure})()
        reader = type("Reader", (ChannelHandler,), {"channel_read": measure, "user_event": measure})()
        with EmbeddedChannel(writer, *[Tag(0)] * bystanders, reader) as channel:
            channel.write_inbound(b"x")
            channel.write_outbound(b"x")
            channel.pipeline.head.fire_user_event("x")
        return found

    assert depths(0) == depths(5) != []


@pytest.mark.parametrize(("successor", "expected"), [(None, ["after"]), (TagIn("new"), ["new", "after"])])
def test_a_handler_can_leave_in_the_middle_of_an_event_and_still_pass_it_on(successor, expected):
    class Once(ChannelHandler):
        def channel_read(self, ctx, message):
            ctx.pipeline.replace(ctx.name, successor) if successor else ctx.pipeline.remove(ctx.name)
            ctx.fire_channel_read(message)

    with EmbeddedChannel(Once(), TagIn("after")) as channel:
        channel.write_inbound([], [])
        assert channel.inbound == [expected, expected]


def test_a_write_starts_at_the_handler_before_the_writer():
    writer = Recorder()
    with EmbeddedChannel(TagOut("before"), writer, TagOut("after")) as channel:
        writer.ctx.write([])
        assert channel.outbound == [["before"]]
        assert channel.pipeline.writes_unaltered("0")
        assert not channel.pipeline.writes_unaltered("1")


def test_an_inbound_error_travels_towards_the_tail():
    before, after = Recorder(), Recorder()
    with EmbeddedChannel(before, Failing(), after) as channel:
        before.ctx.fire_channel_read(b"x")
        assert (before.errors, [str(error) for error in after.errors]) == ([], ["in"])
        assert not channel.closing


def test_an_outbound_error_goes_to_the_caller():
    with EmbeddedChannel(Failing()) as channel, pytest.raises(ValueError, match="out"):
        channel.write(b"x")


def test_a_handler_that_fails_on_an_error_closes_the_channel(caplog):
    class Worse(Failing):
        def exception_caught(self, ctx, error):
            raise KeyError

    with EmbeddedChannel(Worse()) as channel:
        channel.write_inbound(b"x")
        assert channel.closed
    assert "failed on an error" in caplog.text


def test_handlers_hear_of_a_close_once_and_never_from_inside_the_call():
    recorder = Recorder()
    with EmbeddedChannel(recorder) as channel:
        channel.abort()
        channel.abort()
        assert recorder.events == ["active"]
        channel.run_pending()
        assert recorder.events == ["active", "inactive", "removed"]


def test_a_context_kept_after_the_close_is_harmless():
    recorder = Recorder()
    with EmbeddedChannel(TagOut(0), recorder) as channel:
        channel.reset()
        recorder.ctx.write(b"late")
        recorder.ctx.close()
        channel.run_pending()
        assert (channel.read_outbound(), channel.outbound) == (b"", [])


def test_a_handler_added_after_the_close_leaves_no_timer():
    with EmbeddedChannel() as channel:
        channel.reset()
        channel.pipeline.add_last("idle", IdleHandler(1))
        assert channel.pending_timers == 0


def test_reading_resumes_when_the_last_handler_lets_go_or_leaves():
    first, second = Recorder(), Recorder()
    with EmbeddedChannel(first, second) as channel:
        first.ctx.pause_reading()
        second.ctx.pause_reading()
        first.ctx.resume_reading()
        channel.write_inbound(b"abc")
        assert channel.unread_bytes == 3
        channel.pipeline.remove("1")
        second.ctx.pause_reading()  # it has left, so nothing would ever resume
        channel.run_pending()
        assert first.data == b"abc"


def test_mistakes_are_named():
    with EmbeddedChannel(Tag(0)) as channel:
        with pytest.raises(ValueError, match="already has a handler named '0'"):
            channel.pipeline.add_last("0", Tag(1))
        with pytest.raises(KeyError, match=r"no handler named 'x'. It has \['0'\]"):
            channel.pipeline.remove("x")
        with pytest.raises(TypeError, match="must be an instance"):
            channel.pipeline.replace("0", Tag)
        assert channel.pipeline.names == ["0"]


def test_an_async_handler_method_is_refused_where_it_is_defined():
    with pytest.raises(TypeError, match=r"Slow\.channel_read must be a plain def"):

        class Slow(ChannelHandler):
            async def channel_read(self, ctx, message):
                pass


def test_a_handler_can_be_generic():
    Item = TypeVar("Item")

    class Typed(ChannelHandler, Generic[Item]):
        pass

    assert isinstance(Typed[int](), ChannelHandler)


def test_an_embedded_channel_raises_what_its_initializer_raises():
    with pytest.raises(KeyError, match="missing"):
        EmbeddedChannel(lambda pipeline: pipeline.remove("missing"))


def test_only_an_empty_pipeline_is_filled():
    added = []

    class Noting(ChannelHandler):
        def handler_added(self, ctx):
            added.append(ctx.name)

    with EmbeddedChannel(lambda pipeline: pipeline.fill(a=Noting(), b=Noting())) as channel:
        assert channel.pipeline.names == added == ["a", "b"]
        with pytest.raises(ValueError, match="empty pipeline"):
            channel.pipeline.fill(c=Noting())
