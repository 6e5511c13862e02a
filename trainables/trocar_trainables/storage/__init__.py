"""Storing files and folders whole. Workers use it too, so it needs no more than this package."""
