"""IoU, latency, and the scores and pictures of a split."""
