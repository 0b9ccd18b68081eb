"""The backplane for one host: a hub on the boss loop, and each worker's link to it."""
