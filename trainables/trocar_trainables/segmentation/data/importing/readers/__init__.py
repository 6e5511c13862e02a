"""The readers. Each returns None for a folder in another format."""
