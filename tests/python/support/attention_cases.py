"""Seeded random calls of attention and the norms, each with its float64 results."""

import torch

import sateen as st
from attention_reference import attention, normalized
from cases import ANY_SIZES, Case
from layouts import Placed

ALIGNED_HEADS = [8, 16, 32, 40, 64, 64, 80, 96, 128, 192, 256]
ODD_HEADS = [1, 2, 3, 7, 20, 33, 100, 255]


class AttentionCase(Case):
    operation = staticmethod(st.attention)

    def __repr__(self):
        return f"{super().__repr__()}; {self.described}"

    def choose_factors(self):
        rng = self.rng
        if rng.random() < 0.4:  # Only regular ones reach a GPU's fastest kernels.
            self.regular = self.tensors = True
        sizes = ALIGNED_HEADS if self.regular else ALIGNED_HEADS + ODD_HEADS
        depth = rng.choice(sizes)
        width = depth if rng.random() < 0.7 else rng.choice(sizes)
        width = max(width // self.parts, 1) * self.parts
        queries = rng.choice([1, 1, 1, *ANY_SIZES])
        keys = rng.choice([0, queries, queries, queries, 520, 1100, *ANY_SIZES])
        batch = [rng.randint(1, 3) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        key_heads, group = rng.randint(1, 3), rng.choice([1, 1, 1, 2, 3, 8 if queries < 9 else 1])

        def some_of(shape, chance):
            """A shape that broadcasts to this one."""
            own = [size if rng.random() < chance else 1 for size in shape]
            return own[rng.choice([0, 0, 0, 1, 2]) :]

        lengths = None
        if rng.random() < 0.4:
            choices = [-1, 0, keys, keys + 1, *(rng.randint(0, keys) for _ in range(8))]
            lengths = torch.empty(some_of(batch, 0.9), dtype=torch.int32)
            lengths.apply_(lambda _: rng.choice(choices))
        q = self.input((*batch, key_heads * group, queries, depth), self.dtype, scale=2)
        k, v = (
            self.keys(batch if lengths is not None else some_of(batch, 0.9), shape, lengths)
            for shape in ((key_heads, keys, depth), (key_heads, keys, width))
        )
        mask = self.mask(some_of((*q.shape[:-1], keys), 0.75)) if rng.random() < 0.45 else None
        scale = rng.choice([None, None, None, 0.0, -0.25, 1.0])
        settings = {"causal": rng.random() < 0.35, "scale": scale}

        self.inputs, self.packed = (q, k, v), False
        self.described = {**settings, "mask": mask, "key_lengths": lengths}
        on_device = None if lengths is None else lengths.to(self.device)
        self.parameters = {**settings, "mask": self.array(mask), "key_lengths": on_device}
        factors = (each.read() for each in self.inputs)
        return attention(*factors, **settings, mask=mask and mask.read(), key_lengths=lengths)

    def place(self, shape, dtype, broadcast):
        if not self.regular or len(shape) < 3:
            return super().place(shape, dtype, broadcast)
        if self.rng.random() < 0.5:
            return Placed(shape, dtype, self.device)
        # Token-major, and perhaps a third of a merged projection.
        *batch, heads, tokens, features = shape
        merged = torch.empty(
            *batch, tokens, self.rng.choice([1, 3]), heads, features, device="meta"
        )
        return Placed(shape, dtype, self.device, merged.select(-3, 0).transpose(-3, -2).stride())

    def keys(self, batch, shape, lengths):
        values = torch.randn(*batch, *shape)
        if lengths is not None:
            unused = torch.arange(shape[1])[:, None] >= lengths[..., None, None, None]
            values = values.masked_fill(unused, torch.nan)
        return self.place(values.shape, self.dtype, broadcast=lengths is None).write(values)

    def mask(self, shape):
        shown = torch.rand(shape) < self.rng.choice([0.02, 0.5, 0.9])
        if self.rng.random() < 0.5:
            return self.place(shape, torch.bool, True).write(shown)
        added = (2 * torch.randn(shape)).where(shown, -torch.inf)
        return self.place(shape, self.other_type(), True).write(added)


class NormCase(Case):
    def __repr__(self):
        return f"{self.operation.__name__} {self.parameters}; {super().__repr__()}"

    def choose_factors(self):
        rng = self.rng
        centred = rng.random() < 0.6
        leading = [rng.randint(1, 3) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))]
        features = self.parts * rng.choice([*self.sizes, 768, 1032, 4096, 20_000])
        if leading and features < 2000:
            leading[rng.randrange(len(leading))] = rng.choice(ANY_SIZES)

        values = torch.randn(*leading, features) * rng.choice([0.01, 1, 50]) + rng.choice([0, 0, 3])
        x = self.place(values.shape, self.dtype, True).write(values)
        vectors = [
            self.input((features,), self.other_type()) if rng.random() < 0.75 else None
            for _ in range(2 if centred else 1)
        ]
        self.operation = st.layer_norm if centred else st.rms_norm
        self.inputs, self.packed = (x, *vectors), False
        self.parameters = {"eps": rng.choice([1e-6, 1e-5, 0.1])}
        arrays = (each and each.read() for each in self.inputs)
        return normalized(*arrays, **self.parameters, centred=centred)
