"""Frames, video, tables and folders, read as users save them."""
