"""The numerical ground floor: signal algebra, compiled kernels and Riccati equations."""
