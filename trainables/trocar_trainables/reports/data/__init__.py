"""Reading and checking frames, boxes and captions."""
