"""Training on one machine: a pool that forks workers, and the launcher's side of it."""
