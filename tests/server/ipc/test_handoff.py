"""Passing descriptors from the boss to a worker."""

import errno
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from framework.channel import StreamChannel
from framework.server.ipc import handoff


@pytest.mark.parametrize("seed", range(30))
def test_each_connection_is_served_or_given_back_exactly_once(seed):
    rng, last_calls, acknowledgements, served, given_back = random.Random(seed), [], [], [], []
    sender = handoff.Sender(SimpleNamespace(now=0.0, after_turn=last_calls.append))
    receiver, children = handoff.Receiver(sender.worker_end, acknowledgements.append), []

    def accept():
        for _ in range(rng.choice([1, 1, 20])):
            children.append(StreamChannel(socket.socket(), None, ("127.0.0.1", len(children))))
            sender.add(children[-1])

    def end_turn():
        while last_calls:
            last_calls.pop()()

    def pick_up():
        for sock, address in receiver.take(0.0):
            with sock:
                assert os.path.sameopenfile(sock.fileno(), children[address[1]].socket.fileno())
                assert not sock.get_inheritable()
            served.append(address[1])

    def hear():
        while acknowledgements:
            given_back.extend(sender.acknowledge(acknowledgements.pop(0)))

    def recall():
        given_back.extend(sender.recall())

    for step in rng.choices([accept, end_turn, pick_up, hear, recall], [2, 4, 4, 4, 1], k=80):
        step()
    hear()
    given_back += sender.close()
    assert sorted(served + [child.remote_address[1] for child in given_back]) == list(range(len(children)))
    assert [child for child in children if child.socket.fileno() >= 0] == sorted(
        given_back, key=children.index
    )
    for child in given_back:
        child.abort()


def test_a_batch_that_the_kernel_refused_is_sent_again(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOBUFS, "No buffer space available")

    calls = []
    loop = SimpleNamespace(now=0.0, after_turn=calls.append, call_later=lambda _, call: calls.append(call))
    sender = handoff.Sender(loop)
    sender.add(child := StreamChannel(socket.socket(), None, ("127.0.0.1", 7)))
    with monkeypatch.context() as patch:
        patch.setattr(socket, "send_fds", refuse)
        calls.pop()()
    calls.pop()()
    [(sock, address)] = handoff.Receiver(sender.worker_end, int).take(0.0)
    assert address == ("127.0.0.1", 7)
    assert sender.close() == [child]
    sock.close()
    child.abort()


@pytest.mark.parametrize(("turn", "batches"), [(0.001, 1), (0.1, 4)])
def test_a_slow_turn_takes_more_batches_and_waits_for_the_boss_to_send_them(monkeypatch, turn, batches):
    monkeypatch.setattr(handoff, "_NEXT_BATCH_WAIT", 15)
    last_calls = []
    sender = handoff.Sender(SimpleNamespace(now=0.0, after_turn=last_calls.append))
    for port in range(5 * handoff.BATCH_SIZE):
        sender.add(StreamChannel(socket.socket(), None, ("127.0.0.1", port)))
    last_calls.pop()()
    with ThreadPoolExecutor(1) as boss:
        receiver = handoff.Receiver(sender.worker_end, lambda count: boss.submit(sender.acknowledge, count))
        taken = list(receiver.take(turn))
    for sock, _ in taken:
        sock.close()
    for child in sender.close():
        child.abort()
    assert [port for _, (_, port) in taken] == list(range(batches * handoff.BATCH_SIZE))
