"""Everything in `trocar` that imports Ray."""
