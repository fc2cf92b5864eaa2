"""The models of the benchmark.

DeiT and BERT are written out, so that they have a mask only where they are given one: under graph
capture Hugging Face's build one in any case. The others are torchvision's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sateen.bench._model_suites import Model

# The layers that a sparse model has pruned.
PRUNED = "blocks.*"

_HEAD_WIDTH = 64
_IMAGE, _PATCH, _CLASSES = 224, 16, 1000
_VOCABULARY, _POSITIONS = 30522, 512


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    q, k, v = (each.view(*each.shape[:2], -1, _HEAD_WIDTH).transpose(1, 2) for each in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask).transpose(1, 2).flatten(2)


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class _VisionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = _mlp(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.out(_attend(*self.qkv(self.norm1(x)).chunk(3, -1)))
        y: Tensor = x + self.mlp(self.norm2(x))
        return y


class _VisionTransformer(nn.Module):
    """ViT, and DeiT without the distillation token."""

    def __init__(self, width: int, depth: int = 12) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, _PATCH, _PATCH)
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.places = nn.Parameter(0.02 * torch.randn(1, 1 + (_IMAGE // _PATCH) ** 2, width))
        self.blocks = nn.Sequential(*(_VisionBlock(width) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width, 1e-6), nn.Linear(width, _CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat((self.token.expand(x.shape[0], -1, -1), x), 1) + self.places
        logits: Tensor = self.head(self.norm(self.blocks(x))[:, 0])
        return logits


class _BertBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = _mlp(width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.norm1(self.out(_attend(self.q(x), self.k(x), self.v(x), mask)) + x)
        y: Tensor = self.norm2(self.mlp(x) + x)
        return y


class _Bert(nn.Module):
    """The encoder, for texts of one segment."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.words = nn.Embedding(_VOCABULARY, width)
        self.places = nn.Parameter(torch.randn(_POSITIONS, width))
        self.segment = nn.Parameter(torch.randn(width))
        self.norm = nn.LayerNorm(width, 1e-12)
        self.blocks = nn.ModuleList(_BertBlock(width) for _ in range(depth))

    def forward(self, ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        mask = None if attention_mask is None else attention_mask.bool()[:, None, None]
        x: Tensor = self.norm(self.words(ids) + self.segment + self.places[: ids.shape[1]])
        for block in self.blocks:
            x = block(x, mask)
        return x


def _torchvision(name: str) -> nn.Module:
    import torchvision

    model: nn.Module = torchvision.models.get_model(name)
    # Fresh statistics are all 0 and 1, and would hide a wrong folding.
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            assert norm.running_mean is not None
            assert norm.running_var is not None
            nn.init.normal_(norm.running_mean, std=0.1)
            nn.init.uniform_(norm.running_var, 1.0, 2.0)
    return model


def _with_larger(parameters: str, name: str) -> nn.Module:
    """For parameters that start out so small that they would hide a wrong layer."""
    model = _torchvision(name)
    for key, parameter in model.named_parameters():
        if key.endswith(parameters):
            nn.init.normal_(parameter)
    return model


@torch.no_grad()
def _calibrated(name: str) -> nn.Module:
    """With its own statistics: under random ones the result is the same for any image."""
    model = _torchvision(name).eval()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            # Away from SiLU's bend, where each of 49 layers would amplify rounding errors.
            nn.init.normal_(norm.bias, mean=1.0, std=0.1)
            norm.train().momentum = 1.0
    model(torch.randn(2, 3, _IMAGE, _IMAGE))
    return model


_ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "deit-tiny": partial(_VisionTransformer, 192),
    "deit-small": partial(_VisionTransformer, 384),
    "deit-base": partial(_VisionTransformer, 768),
    "vit-base": partial(_VisionTransformer, 768),
    "bert-base": partial(_Bert, 768, 12),
    "bert-large": partial(_Bert, 1024, 24),
    "resnet-18": partial(_torchvision, "resnet18"),
    "resnet-50": partial(_torchvision, "resnet50"),
    "mobilenet-v3": partial(_calibrated, "mobilenet_v3_large"),
    "efficientnet-b0": partial(_calibrated, "efficientnet_b0"),
    "convnext-tiny": partial(_with_larger, "layer_scale", "convnext_tiny"),
    "swin-tiny": partial(_with_larger, "relative_position_bias_table", "swin_t"),
}


def build(model: Model, device: str, dtype: torch.dtype) -> nn.Module:
    """With random weights, none of them pruned."""
    with torch.device(device):
        return _ARCHITECTURES[model.architecture]().to(dtype).eval()


def random_inputs(model: Model, device: str, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Images are channels-last on a GPU, which suits cuDNN, and otherwise as ONNX takes them."""
    if model.tokens is not None:
        ids = torch.randint(_VOCABULARY, (model.batch, model.tokens), device=device)
        return _padded(ids) if model.masked else (ids,)
    layout = torch.contiguous_format if device == "cpu" else torch.channels_last
    images = torch.randn(model.batch, 3, _IMAGE, _IMAGE, device=device, dtype=dtype)
    return (images.contiguous(memory_format=layout),)


def _padded(ids: Tensor) -> tuple[Tensor, Tensor]:
    """Ids and an integer mask, as a tokenizer gives them. Texts fill a quarter of a row or more."""
    batch, tokens = ids.shape
    lengths = torch.randint(tokens // 4, tokens + 1, (batch, 1), device=ids.device)
    lengths[0] = tokens
    mask = (torch.arange(tokens, device=ids.device) < lengths).long()
    return ids * mask, mask
