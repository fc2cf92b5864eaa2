"""Attention and the norms in float64, each with a bound on a kernel's error."""

import torch

from reference import STEP, Bounded, exact

# The relative error of an exponential, and of the few steps around it.
EXPONENTIAL = 32 * STEP


def visible_keys(scores_shape, mask=None, causal=False, key_lengths=None):
    *_, queries, keys = scores_shape
    length = torch.tensor(keys)
    if key_lengths is not None:
        length = key_lengths.cpu().long().clamp(0, keys)[..., None, None, None]
    key = torch.arange(keys)
    visible = key < length
    if causal:
        visible = visible & (key <= torch.arange(queries)[:, None] + length - queries)
    if mask is not None:
        mask = mask.cpu()
        visible = visible & (mask if mask.dtype == torch.bool else mask != -torch.inf)
    return visible.expand(scores_shape)


def attention(q, k, v, *, mask=None, causal=False, key_lengths=None, scale=None):
    """What lies beyond a key length is ignored. All else must be finite, or a mask's -inf."""
    info, group = torch.finfo(q.dtype), q.shape[-3] // k.shape[-3]
    q = exact(q).value * (q.shape[-1] ** -0.5 if scale is None else scale)
    k, v = (exact(each).value.nan_to_num(0, 0, 0).repeat_interleave(group, -3) for each in (k, v))
    shape = torch.broadcast_shapes((*q.shape[:-1], 1), (*k.shape[:-2], 1, k.shape[-2]))
    shape = torch.broadcast_shapes(shape, (*v.shape[:-2], 1, 1))
    visible = visible_keys(shape, mask, causal, key_lengths)
    scores = q @ k.mT
    if mask is not None and mask.is_floating_point():
        scores = scores + exact(mask).value
    scores = scores.where(visible, -torch.inf)
    slack = (q.shape[-1] + 2) * STEP * (q.abs() @ k.abs().mT) + 4 * STEP * scores.abs()
    slack = slack.where(visible, 0)

    def share(own, others):
        return (own - others.logsumexp(-1, keepdim=True)).exp().clamp(max=1).where(visible, 0)

    weights = share(scores, scores)
    spread = share(scores + slack, scores - slack) - share(scores - slack, scores + slack)
    # Tensor cores take the weights in v's type.
    rounding = info.eps * (weights + info.smallest_normal * visible)
    summing = (EXPONENTIAL + 2 * k.shape[-2] * STEP) * weights
    return Bounded(weights @ v, (spread + rounding + summing) @ v.abs())


def normalized(x, weight=None, bias=None, *, eps, centred):
    x = exact(x).value
    # Sums go along many lanes and then across them, so no chain of additions is longer.
    steps = (min(x.shape[-1], 256) + 8) * STEP
    shift = steps * x.abs().mean(-1, keepdim=True) * centred
    x = x - x.mean(-1, keepdim=True) * centred
    factor = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    y = Bounded(x * factor, shift * factor + (x * factor).abs() * (steps + (shift * factor) ** 2))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias
