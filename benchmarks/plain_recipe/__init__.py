"""The papers' recipe, written plainly on trocar's own networks: the speed benchmark's baseline."""
