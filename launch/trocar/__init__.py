"""trocar."""
