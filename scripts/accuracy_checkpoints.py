"""Write checkpoints, each with transformers' float32 answers, using no network.

"small" and "xl" are random weights at GPT-2's full sizes, and "slice" comes from
accuracy_slice.py. internal/accuracy's TestCheckpoints holds a device to them.
"""

import argparse
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from accuracy_answers import embed, greedy, score, write
from safetensors.torch import save_file

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = {"small": (768, 12), "xl": (1600, 48)}  # width and blocks
TEXT_TOKENS = 4096
STEPS = 20
PROMPTS = [(900, 1), (7, 20), (45, 12)]  # length and count


def empty(width: int, blocks: int, vocabulary: int) -> Any:
    """Return a model whose weights are yet to be set."""
    config = transformers.GPT2Config(
        n_embd=width,
        n_head=width // 64,
        n_layer=blocks,
        vocab_size=vocabulary,
        bos_token_id=vocabulary - 1,
        eos_token_id=vocabulary - 1,
    )
    with torch.device(DEVICE):
        return transformers.GPT2LMHeadModel(config).eval()


@torch.no_grad()
def randomise(model: Any) -> None:
    """Scale weights like a trained model's: transformers' own leave attention even.

    They are rounded to f16, so that a file of half the size holds them exactly.
    """
    torch.manual_seed(1)
    for name, weight in model.transformer.named_parameters():
        if name.endswith("bias"):
            weight.normal_(0, 0.1)
        elif name == "ln_f.weight":
            weight.normal_(5, 1)
        elif ".ln_" in name:
            weight.normal_(1, 0.2)
        elif name in ("wte.weight", "wpe.weight"):
            weight.normal_(0, 0.5 * weight.shape[1] ** -0.5)
        else:
            gain = 0.5 if "attn.c_proj" in name else 1
            weight.normal_(0, gain * weight.shape[0] ** -0.5)
        weight.copy_(weight.half())


def unpack(path: Path) -> tuple[Any, list[int]]:
    """Return a slice's model and text."""
    arrays = dict(np.load(path))
    if arrays.pop("version") != 1:
        raise SystemExit(f"{path} is of another version: cut it again")
    tokens = arrays.pop("tokens").tolist()
    weights = {
        name: torch.from_numpy(np.stack(planes, -1).view(np.float16)[..., 0])
        for name, planes in arrays.items()
    }
    vocabulary, width = weights["wte.weight"].shape
    blocks = sum(name.endswith("ln_1.bias") for name in weights)
    model = empty(width, blocks, vocabulary)
    model.transformer.load_state_dict(weights)
    return model, tokens


def save(folder: Path, model: Any, tokens: list[int]) -> None:
    """Write a model and its answers. The prompts are pieces of the text."""
    folder.mkdir(parents=True, exist_ok=True)
    model.config.to_json_file(folder / "config.json")
    weights = model.transformer.state_dict()
    save_file(
        {name: weight.half().cpu() for name, weight in weights.items()},
        folder / "model.safetensors",
    )
    continuations = []
    for length, count in PROMPTS:
        prompts = [tokens[97 * i + length :][:length] for i in range(count)]
        continuations += greedy(model, prompts, STEPS)
    answers = {
        "text": score(model, tokens),
        "greedy": continuations,
        "embeddings": [embed(model, tokens[:70])],
    }
    write(folder / "answers.json", answers)


def main() -> None:
    """Write a folder for each checkpoint."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the checkpoints go")
    parser.add_argument("--slice", type=Path, help="a file from accuracy_slice.py")
    parser.add_argument("--random", nargs="*", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()

    torch.set_float32_matmul_precision("highest")  # no TF32
    if options.slice:
        save(options.folder / "slice", *unpack(options.slice))
    for name in options.random:
        model = empty(*SHAPES[name], 50257)
        randomise(model)
        tokens = random.Random(1).choices(range(50257), k=TEXT_TOKENS)
        save(options.folder / name, model, tokens)


if __name__ == "__main__":
    main()
