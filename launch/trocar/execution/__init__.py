"""Running a sweep: the driver's loop, resources, resuming and pruning."""
