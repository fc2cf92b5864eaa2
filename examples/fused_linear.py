"""A linear layer with its activation and residual in one pass, on NumPy arrays."""

import numpy as np

import sateen as st

rng = np.random.default_rng(0)
x = rng.standard_normal((8, 197, 192), dtype=np.float32)
w = rng.standard_normal((192, 192), dtype=np.float32) / 14
bias = rng.standard_normal(192, dtype=np.float32)

packed = st.pack(w)
result = st.linear(x, packed, bias, epilogue=lambda y: st.relu(y) * 0.5 + x)

np.testing.assert_allclose(result, np.maximum(x @ w.T + bias, 0) * 0.5 + x, atol=1e-4)
print(f"{result.shape} on {st.explain(st.linear, x, packed, bias).config} agrees with NumPy")
