"""Finding, hashing and running the user's own Python code."""
