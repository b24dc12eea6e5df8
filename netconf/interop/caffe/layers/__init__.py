"""What each Caffe layer type is as a native layer."""
