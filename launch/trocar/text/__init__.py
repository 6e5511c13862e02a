"""Scores, times and users' names as text."""
