"""The only code that knows how a home is laid out. Others ask it for things, and not for paths."""
