"""One attempt, inside a worker."""
