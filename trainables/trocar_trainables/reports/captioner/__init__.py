"""Training the network that turns region features into a caption."""
