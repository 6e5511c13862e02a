"""A first space: a shipped one, or one written for a folder of frames."""
