"""Models of plants, as controllers are told them."""
