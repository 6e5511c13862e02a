"""Training the network that turns a region's crop into features."""
