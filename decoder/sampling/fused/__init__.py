"""The `fused` sampler: the same distribution as `reference`, from compiled code that never sorts."""
