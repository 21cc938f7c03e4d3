"""Tables, plots and pages, and the folder that they are written to."""
