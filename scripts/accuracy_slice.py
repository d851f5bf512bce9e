"""Cut a slice of real GPT-2 that is small enough to carry to a machine with no network.

It holds the first three blocks, which make GPT-2's outliers, the last norm, and the
vocabulary rows that a text needs, at f16. accuracy_checkpoints.py unpacks it.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from accuracy_answers import MODELS, book

BLOCKS = 3
VOCABULARY = 2003


def main() -> None:
    """Write the slice to the file named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the .npz file to write")
    path = parser.parse_args().file

    tokens = transformers.AutoTokenizer.from_pretrained(MODELS[0]).encode(book())
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[0]).transformer
    model.h = model.h[:BLOCKS]
    kept = set(tokens)
    others = [
        token for token in range(256, model.config.vocab_size) if token not in kept
    ]
    ids = sorted([*kept, *others[: VOCABULARY - len(kept)]])
    weights = model.state_dict()
    weights["wte.weight"] = weights["wte.weight"][ids]

    arrays: dict[str, Any] = {"version": 1, "tokens": np.searchsorted(ids, tokens)}
    for name, tensor in weights.items():
        # The high bytes compress only when they are kept apart from the low ones.
        pairs = tensor.half().numpy()[..., None].view(np.uint8)
        arrays[name] = np.ascontiguousarray(np.moveaxis(pairs, -1, 0))
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **arrays)


if __name__ == "__main__":
    main()
