"""A worker: one loop that serves an application's connections."""
