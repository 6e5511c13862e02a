"""What a record shows: ranks, ties, noise, edges and the verdict. Nothing here reads a file."""
