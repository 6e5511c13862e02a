"""What a home keeps of its sweeps: records and trials, and their ranking."""
