"""The durable record of a sweep, and what is derived from it."""
