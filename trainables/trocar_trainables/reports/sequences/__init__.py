"""From each frame's own caption to a sequence's spans, and how far each can be trusted."""
