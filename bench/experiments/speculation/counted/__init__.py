"""How predictable the answers are, which needs no clock and so holds on any hardware."""
