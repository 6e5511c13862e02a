"""Batches, augmentation, losses, samplers, optimisers, schedules and the epoch."""
