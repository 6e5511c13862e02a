"""What runs a pipeline: legs, checkpoints, the watchdog and the Tune trainable."""
