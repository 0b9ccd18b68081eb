"""Asking running workers who is connected, which rooms and jobs are in use, and what has gone wrong lately.

`report` has what is asked and answered. Each worker has an `Inspector`, which keeps a `Trail` and answers
the others through a room. `framework inspect` reaches one of those through a `control` socket.
"""
