"""What a pipeline's `illustrate` wrote, as plain tables and pictures for the report."""
