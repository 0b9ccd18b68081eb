"""The limit for a Python server: epoll, recv and send, with no parsing and no handler.

It understands nothing but the load generators' own small requests.
"""

import select
import socket
import sys

HELLO = b"HTTP/1.1 200 OK\r\ncontent-length: 13\r\n\r\nHello, World!"
UPGRADED = b"HTTP/1.1 101 Switching Protocols\r\n\r\n"
REPLY = b"\x81\x40" + bytes(97 + i % 26 for i in range(64))

listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=4096)
poller = select.epoll()
poller.register(listener, select.EPOLLIN)
clients, members = {}, {}
while True:
    for fd, _ in poller.poll():
        client = clients.get(fd)
        if client is None:
            client, _ = listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            clients[client.fileno()] = client
            poller.register(client, select.EPOLLIN)
            continue
        try:
            data = client.recv(65536)
            if not data:
                raise ConnectionResetError
            if data[0] == 0x81:
                for member in members.values() if fd in members else (client,):
                    member.send(REPLY)
            elif data.startswith(b"GET /p"):
                client.send(HELLO)
            else:
                client.send(UPGRADED)
                if data.startswith(b"GET /room"):
                    members[fd] = client
        except ConnectionError:
            members.pop(fd, None)
            clients.pop(fd).close()
