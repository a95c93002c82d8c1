"""Figures, tables and text. A report is a pure function of its results."""
