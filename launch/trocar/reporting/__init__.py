"""One self-contained page that says what mattered."""
