"""The public functions of `trocar`. Only the command line is above them."""
