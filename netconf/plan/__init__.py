"""What a step computes, apart from any device: tensors, formulas, operations and the passes over them."""
