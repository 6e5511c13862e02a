"""Commands, functions and trainers, made into pipelines."""
