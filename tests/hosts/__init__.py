"""Tests on several hosts, which `rig.py` makes on one machine."""
