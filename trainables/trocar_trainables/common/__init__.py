"""The helpers that the manual offers to a pipeline of your own."""
