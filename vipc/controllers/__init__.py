"""Controllers. They see a task and measurements, never an environment."""
