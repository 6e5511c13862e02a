"""The features that a captioner reads, its training, and the cached stages that hold them."""
