"""Making sparse tensors.

A pattern is "2:4", which keeps two of every four neighbours along the last axis, or "V:2:M", which
keeps four columns in each block of V rows by M columns, and two of those in each row. V is 16, 32,
64, 128 or 256, and M is 4 to 256. The leading axes, in row-major order, are the rows.
"""

from sateen._pruning import from_dense, prune

__all__ = ["from_dense", "prune"]
