"""Experiments measure and store, nothing else. Each turns a study and a round into tasks."""
