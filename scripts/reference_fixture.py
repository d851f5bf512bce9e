"""Write internal/reference/testdata: tiny models and transformers' float64 answers.

Between them they set every switch. Run from the repository's root.
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

SIZES: dict[str, Any] = {
    "vocab_size": 11,
    "n_positions": 7,
    "n_embd": 6,
    "n_head": 2,
    "n_layer": 2,
    "n_inner": 5,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
SWITCHES: dict[str, dict[str, Any]] = {
    "gelu_new": {},
    "gelu": {"scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 0.01},
    "relu": {"scale_attn_weights": False},
    "silu": {"tie_word_embeddings": False},
}
TOKENS = [3, 10, 0, 3, 7, 1, 9]


@torch.no_grad()
def main() -> None:
    """Write a folder for each activation."""
    torch.manual_seed(1)
    for activation, switches in SWITCHES.items():
        settings = {"activation_function": activation, **SIZES, **switches}
        model: Any = transformers.GPT2LMHeadModel(transformers.GPT2Config(**settings))
        for weight in model.parameters():
            weight.normal_(0, 0.7)
        folder = Path("internal", "reference", "testdata", activation)
        folder.mkdir(parents=True, exist_ok=True)
        save_file(dict(model.named_parameters()), folder / "model.safetensors")

        output = model.double().eval()(
            torch.tensor([TOKENS]), output_hidden_states=True
        )
        answers = {
            "tokens": TOKENS,
            "second_block_input": output.hidden_states[1][0].tolist(),
            "hidden": output.hidden_states[-1][0].tolist(),
            "logprobs": output.logits[0].log_softmax(-1).tolist(),
        }
        config = {"model_type": "gpt2", **settings}
        (folder / "config.json").write_text(json.dumps(config) + "\n")
        (folder / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
