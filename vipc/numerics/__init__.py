"""The numerical ground floor: tracing and compiling steps, and matrix algebra."""
