"""Writing an export, scoring it, and its captions for new frames."""
