"""Speculation on a model in this process: answers that are counted, pairs that are timed, and what they give."""
