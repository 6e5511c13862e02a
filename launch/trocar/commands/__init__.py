"""One module for each public function of `trocar`. Only the command line is above them."""
