"""Sweeps that run detached, as a job of Ray's or of Slurm's."""
