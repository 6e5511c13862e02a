"""Registered models: their packaging, versions and aliases."""
