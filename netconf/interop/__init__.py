"""Other frameworks' files, translated at the edge."""
