"""Replaying recorded learning curves through search strategies."""
