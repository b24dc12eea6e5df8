"""Back ends: each runs a plan on one kind of device."""
