"""Rooms: ordered broadcast, presence and history, across workers and hosts."""
