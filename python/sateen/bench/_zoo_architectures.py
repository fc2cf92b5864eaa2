"""The zoo's architectures, each built by its own library from a configuration, with no download.

A configuration's defaults are those of a published model. Of equal blocks, one may stand for all.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

# A model's arguments for a batch size.
Inputs = Callable[[int], dict[str, Any]]


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], torch.nn.Module]
    inputs: Inputs


def _torchvision(name: str, side: int = 224, argument: str = "x", **options: Any) -> Architecture:
    def build() -> Any:
        return importlib.import_module("torchvision.models").get_model(name, **options)

    return Architecture(build, _floats(**{argument: (3, side, side)}))


def _timm(name: str, side: int = 224, built_on: str = "meta") -> Architecture:
    def build() -> Any:
        with torch.device(built_on):
            return importlib.import_module("timm").create_model(name).to("meta")

    return Architecture(build, _floats(x=(3, side, side)))


def _transformers(name: str, inputs: Inputs, **options: Any) -> Architecture:
    def build() -> Any:
        model = getattr(importlib.import_module("transformers"), name)
        # The other forms of attention read the values of their masks.
        return model(model.config_class(attn_implementation="eager", **options))

    return Architecture(build, inputs)


def _diffusers(name: str, inputs: Inputs, **options: Any) -> Architecture:
    def build() -> Any:
        return getattr(importlib.import_module("diffusers"), name)(**options)

    return Architecture(build, inputs)


def _floats(**shapes: tuple[int, ...]) -> Inputs:
    return _arrays(torch.float32, shapes)


def _integers(**shapes: tuple[int, ...]) -> Inputs:
    return _arrays(torch.int64, shapes)


def _arrays(dtype: torch.dtype, shapes: dict[str, tuple[int, ...]]) -> Inputs:
    return lambda batch: {
        name: torch.empty(batch, *shape, dtype=dtype, device="meta")
        for name, shape in shapes.items()
    }


def _both(first: Inputs, second: Inputs) -> Inputs:
    return lambda batch: first(batch) | second(batch)


def _text(name: str, tokens: int, **options: Any) -> Architecture:
    return _transformers(name, _integers(input_ids=(tokens,)), num_hidden_layers=1, **options)


def _translation(name: str, **options: Any) -> Architecture:
    return _transformers(name, _integers(input_ids=(128,), decoder_input_ids=(32,)), **options)


def _pixels(name: str, height: int, width: int, **options: Any) -> Architecture:
    return _transformers(name, _floats(pixel_values=(3, height, width)), **options)


_FIVE_SECONDS = _floats(input_values=(5 * 16000,))
_STEP = _integers(timestep=())

DOMAINS: dict[str, dict[str, Architecture]] = {
    "vision": {
        "convnext-tiny": _timm("convnext_tiny"),
        "deit-small": _timm("deit_small_patch16_224"),
        "efficientnet-b0": _torchvision("efficientnet_b0"),
        "inception-v3": _torchvision("inception_v3", 299, init_weights=False),
        "mixer-b16": _timm("mixer_b16_224"),
        "mobilenet-v2": _torchvision("mobilenet_v2"),
        "mobilevit-s": _timm("mobilevit_s", 256),
        # Some releases of timm work out its widths with tensors.
        "regnet-y-800mf": _timm("regnety_008", built_on="cpu"),
        "resnet-50": _torchvision("resnet50"),
        "resnext-50": _torchvision("resnext50_32x4d"),
        "shufflenet-v2": _torchvision("shufflenet_v2_x1_0"),
        "swin-tiny": _torchvision("swin_t"),
        "vgg-16": _torchvision("vgg16"),
        "vitpose-base": _pixels("VitPoseForPoseEstimation", 256, 192, use_simple_decoder=False),
    },
    "text": {
        "albert-xxlarge": _text("AlbertModel", 128),
        "bart-large": _translation("BartModel", encoder_layers=1, decoder_layers=1),
        "bert-base": _text("BertModel", 128),
        "gpt2": _text("GPT2LMHeadModel", 256),
        "llama-7b": _text("LlamaForCausalLM", 128),
        "llama-13b-step": _text(
            "LlamaForCausalLM", 1, hidden_size=5120, intermediate_size=13824, num_attention_heads=40
        ),
        "modernbert-base": _text("ModernBertModel", 512),
        "t5-small": _translation("T5ForConditionalGeneration", num_layers=1),
    },
    "speech": {
        "ast": _transformers("ASTModel", _floats(input_values=(1024, 128)), num_hidden_layers=1),
        "conformer": _transformers("Wav2Vec2ConformerModel", _FIVE_SECONDS, num_hidden_layers=1),
        "dac": _transformers("DacModel", _floats(input_values=(1, 16000))),
        "hifi-gan": _transformers("SpeechT5HifiGan", _floats(spectrogram=(128, 80))),
        "wav2vec2-base": _transformers("Wav2Vec2Model", _FIVE_SECONDS, num_hidden_layers=1),
        "whisper-tiny": _transformers(
            "WhisperForConditionalGeneration",
            _both(_floats(input_features=(80, 3000)), _integers(decoder_input_ids=(1,))),
        ),
    },
    "diffusion": {
        "dit-xl": _diffusers(
            "DiTTransformer2DModel",
            _both(_floats(hidden_states=(4, 32, 32)), _integers(timestep=(), class_labels=())),
            num_layers=1,
        ),
        "ldm-unet": _diffusers("UNet2DModel", _both(_floats(sample=(3, 64, 64)), _STEP)),
        "sd-autoencoder": _diffusers(
            "AutoencoderKL",
            _floats(sample=(3, 256, 256)),
            block_out_channels=(128, 256, 512, 512),
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            layers_per_block=2,
        ),
        "sd-unet": _diffusers(
            "UNet2DConditionModel",
            _both(_floats(sample=(4, 64, 64), encoder_hidden_states=(77, 768)), _STEP),
            cross_attention_dim=768,
        ),
    },
    "segmentation": {
        "deeplab-v3": _torchvision("deeplabv3_resnet50", 520, weights_backbone=None),
        "dpt-base": _pixels("DPTForSemanticSegmentation", 384, 384),
        "lr-aspp": _torchvision("lraspp_mobilenet_v3_large", 520, "input", weights_backbone=None),
        "segformer-b0": _pixels("SegformerForSemanticSegmentation", 512, 512),
    },
}
