"""From a winning trial to a registered model, and using it."""
