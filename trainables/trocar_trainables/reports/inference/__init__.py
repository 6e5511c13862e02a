"""Writing an export, and its captions for new frames."""
