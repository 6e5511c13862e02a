"""A sweep's record: its header, its trials, and the journal that holds them."""
