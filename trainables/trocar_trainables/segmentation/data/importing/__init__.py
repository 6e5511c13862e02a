"""`trocar init` for segmentation. Readers only pass on what their format declares.

The steps in `importer` take each fact from the user's option, else from that, else from names.
"""
