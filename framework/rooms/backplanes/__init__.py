"""What joins the workers' rooms: the hub in the boss, or Redis."""
