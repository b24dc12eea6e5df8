"""From a list of layers to a net: phases, ordering, shapes, and the recording of whole passes."""
