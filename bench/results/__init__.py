"""Stored runs: writing them block by block, and reading them back."""
