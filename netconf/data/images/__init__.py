"""Images: finding, decoding, resizing and augmenting them."""
