"""Losses, samplers, schedules, augmentation and the epoch."""
