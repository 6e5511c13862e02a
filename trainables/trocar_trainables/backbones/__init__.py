"""timm's backbones, the weights that they start from, and the input that those expect."""
