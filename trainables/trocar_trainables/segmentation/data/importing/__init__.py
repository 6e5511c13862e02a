"""`trocar init` for segmentation.

Each fact comes from the user's option, else from what the files declare, else from names and
folders. Where nothing settles it, an `InputError` names the option that does. Readers only pass on
what their format declares, and the steps in `importer` apply the rule.
"""
