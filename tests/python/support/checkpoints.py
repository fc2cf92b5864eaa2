"""Hugging Face checkpoints for the command line to load."""

import torch
import transformers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "warm", "film", "the", "of", "."]
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_model(folder, architecture):
    """A tiny model with random weights, and what prepares its input."""
    model_class = getattr(transformers, architecture)
    if model_class.main_input_name == "pixel_values":
        config = model_class.config_class(image_size=32, **SIZES)
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    else:
        config = model_class.config_class(
            vocab_size=len(WORDS), max_position_embeddings=16, **SIZES
        )
        vocabulary = {word: index for index, word in enumerate(WORDS)}
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    torch.manual_seed(0)
    model_class(config).save_pretrained(folder)
    return str(folder)
