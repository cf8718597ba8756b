"""Runs a pretrained model for inference or for training steps, with a fault planted in it if one is named.

python pretrained.py distilbert/distilgpt2 --train 1 --fault tf32
"""

import argparse

import torch
import transformers
from faults import FAULTS

TEXT = (
    "The kernel adds the numbers in another order, so the last bit of the sum is not the same on both. " * 2
)


def load(name):
    """The model and one batch for it."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    architecture = transformers.AutoConfig.from_pretrained(name).architectures[0]
    model = getattr(transformers, architecture).from_pretrained(name)
    if model.main_input_name == "pixel_values":
        coarse = torch.randn(2, 3, 14, 14)
        pixels = torch.nn.functional.interpolate(coarse, size=224, mode="bicubic")
        return model, {"pixel_values": pixels + 0.1 * torch.randn_like(pixels)}
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids[:, :32]
    if model.config.is_encoder_decoder:
        return model, {"input_ids": tokens, "decoder_input_ids": tokens[:, :8]}
    return model, {"input_ids": tokens}


def infer(model, batch):
    with torch.no_grad():
        model.eval()(**batch)


def train(model, batch, steps=1, optimizer=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-5)
    model.train()
    for _ in range(steps):
        scores = model(**batch)[0].flatten(0, -2)
        torch.nn.functional.cross_entropy(scores, torch.randint(scores.shape[1], scores.shape[:1])).backward()
        optimizer.step()
        optimizer.zero_grad()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--train", type=int, default=0, metavar="STEPS")
    parser.add_argument("--fault", choices=FAULTS)
    options = parser.parse_args()
    model, batch = load(options.name)
    if options.fault:
        FAULTS[options.fault].plant(model)
    if options.train:
        train(model, batch, options.train)
    else:
        infer(model, batch)


if __name__ == "__main__":
    main()
