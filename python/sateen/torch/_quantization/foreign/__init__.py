"""Weights that other libraries have quantised, as the parts that Sateen's kernels read."""
