"""What can be said of a loop without running it."""
