"""Caffe's files, translated at the edge: nothing below this package knows of Caffe."""
