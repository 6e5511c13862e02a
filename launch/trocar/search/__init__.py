"""Deciding what to train next. Nothing here knows of Ray."""
