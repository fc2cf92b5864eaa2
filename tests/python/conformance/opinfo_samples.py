"""Saves PyTorch's OpInfo samples and error inputs for the named operators.

Importing PyTorch's test suite freezes its back ends' flags and changes Hypothesis's settings, so
that happens in a process of its own: `python opinfo_samples.py FILE NAME...`.
"""

import sys

import torch
from torch.testing._internal.common_methods_invocations import op_db

path, *names = sys.argv[1:]
torch.manual_seed(0)
samples, errors = [], []
for op in op_db:
    if op.name in names and not op.variant_test_name:
        for each in op.sample_inputs("cpu", torch.float32):
            samples.append((op.name, (each.input, *each.args), each.kwargs))
        for error in op.error_inputs("cpu") if op.error_inputs_func else ():
            each = error.sample_input
            errors.append((op.name, (each.input, *each.args), each.kwargs))
torch.save({"samples": samples, "errors": errors}, path)
