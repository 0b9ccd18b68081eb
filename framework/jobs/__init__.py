"""Jobs: work that belongs to a room, and so outlives its socket, its worker and a deploy."""
