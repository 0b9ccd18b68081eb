"""Metrics: counted in each worker, and summed and served by the boss."""
