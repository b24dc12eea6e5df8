"""Maps: formulas over an index space, with or without sums."""
