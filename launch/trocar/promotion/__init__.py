"""From a winning trial to a registered model: its export, the gate and the model card."""
