"""Reading, checking, splitting and caching frames and masks."""
