"""Three timings whose right answers are known."""
