"""What passes between the boss and a worker: orders, reports and connections."""
