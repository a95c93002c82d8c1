"""From a log and a launch command to the command to deploy. It composes `replay`, `server` and `check-sampler`."""
