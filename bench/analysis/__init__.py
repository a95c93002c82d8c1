"""Pure functions from stored blocks to estimates. Nothing here loads a model or reads a clock."""
