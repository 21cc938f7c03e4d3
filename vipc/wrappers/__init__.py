"""What Gymnasium wrappers do to observations, actions and the clock, and how to undo it."""
