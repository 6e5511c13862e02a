"""What all three packages use: files, hashes, settings, and importing users' code."""
