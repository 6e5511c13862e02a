"""`make gpu-check`: all that trocar does on a GPU, for a few steps each, and then its speed."""
