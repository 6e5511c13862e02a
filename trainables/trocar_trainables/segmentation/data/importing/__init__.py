"""`trocar init`: turning a folder in any known format into a manifest and a space."""
