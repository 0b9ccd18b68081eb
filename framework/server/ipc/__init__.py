"""What passes between the boss and a worker: control messages (`link`) and connections (`handoff`)."""
