"""What both pipelines use: images, tables, pretrained weights, precision and seeds."""
