"""Runs stages: schedulers, the memory budget, progress and resuming."""
