"""The tasks, peers and figures of the search benchmark."""
