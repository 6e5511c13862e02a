"""What the terminal shows: tables, a sweep's status, and its live progress."""
