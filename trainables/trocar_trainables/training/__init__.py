"""What both pipelines train with: seeds, precision, devices and colour augmentation."""
