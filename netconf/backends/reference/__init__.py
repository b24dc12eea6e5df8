"""Plain NumPy, in float32 or float64: the judge of the other back ends."""
