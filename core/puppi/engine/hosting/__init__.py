"""What one process shares between environments: the state, locks, queue, scheduler and secrets."""
