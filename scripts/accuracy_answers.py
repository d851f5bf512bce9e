"""Write internal/accuracy/testdata: what transformers says of gpt2 and distilgpt2.

Everything is computed in float32. The long text is Newton's Opticks, which comes
with Go. Run from the repository's root. The other accuracy scripts import this one.
"""

import hashlib
import json
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers

Record = dict[str, Any]

MODELS = ["openai-community/gpt2", "distilbert/distilgpt2"]
BOOK_START, BOOK_BYTES = 4256, 20_000  # from the first page; internal/accuracy agrees
LONG_PROMPT = 950
PROMPTS = [
    "Once upon a time",
    "The",
    "In a shocking finding, scientists discovered that the moon",
    "def fibonacci(n):\n    if n < 2:\n        return n\n",
    "Q: What is the capital of Australia?\nA:",
    "1, 1, 2, 3, 5, 8, 13, 21,",
    "Der schnelle braune Fuchs springt über den faulen Hund, und",
    "東京は日本の首都です。🙂 That means",
    '{"name": "widget", "price": 12.5, "tags": [',
    "   Dear Sir or Madam,\n\n\tI'm writing   to say that she'll",
    "SHARES FELL 4.2% ON TUESDAY (Reuters) - see https://example.com/news?id=7 for",
]


def book() -> str:
    """Return the part of the book that the tests read."""
    root = subprocess.check_output(["go", "env", "GOROOT"], text=True).strip()
    whole = Path(root, "src", "testdata", "Isaac.Newton-Opticks.txt").read_bytes()
    return whole[BOOK_START : BOOK_START + BOOK_BYTES].decode()


def rounded(values: torch.Tensor, digits: int = 5) -> list[float]:
    """Keep a fixture small, and far finer than any bound."""
    return [round(value, digits) for value in values.tolist()]


@torch.inference_mode()
def score(model: Any, tokens: list[int]) -> Record:
    """Score all tokens but the first, in windows that overlap by half."""
    context = model.config.n_positions
    logprobs: list[float] = []
    start = 0
    while len(logprobs) < len(tokens) - 1:
        window = torch.tensor(tokens[start : start + context], device=model.device)
        rows = model(window[None]).logits[0, :-1].log_softmax(-1)
        scores = rows.gather(1, window[1:, None])[:, 0]
        logprobs += rounded(scores[len(logprobs) - start :])
        start += context // 2
    return {"tokens": tokens, "logprobs": logprobs}


@torch.inference_mode()
def greedy(model: Any, prompts: list[list[int]], steps: int) -> list[Record]:
    """Continue prompts of one length. A gap is the best token's lead over the next."""
    ids, cache, best = torch.tensor(prompts, device=model.device), None, []
    for _ in range(steps):
        output = model(ids, past_key_values=cache, use_cache=True)
        best.append(output.logits[:, -1].log_softmax(-1).topk(2))
        ids, cache = best[-1].indices[:, :1], output.past_key_values
    tokens = torch.stack([two.indices[:, 0] for two in best], 1)
    values = torch.stack([two.values for two in best], 1)
    return [
        {
            "prompt": prompt,
            "tokens": tokens[i].tolist(),
            "logprobs": rounded(values[i, :, 0]),
            "gaps": rounded(values[i, :, 0] - values[i, :, 1]),
        }
        for i, prompt in enumerate(prompts)
    ]


@torch.inference_mode()
def embed(model: Any, tokens: list[int]) -> Record:
    """Pool the states after the last norm, and scale them to unit length."""
    ids = torch.tensor([tokens], device=model.device)
    states = model.transformer(ids).last_hidden_state[0]
    mean, last = states.mean(0), states[-1]
    return {
        "tokens": tokens,
        "mean": rounded(mean / mean.norm(), 6),
        "last": rounded(last / last.norm(), 6),
    }


def write(path: Path, answers: Record) -> None:
    """Write answers with their format's version and their source."""
    source = f"transformers {transformers.__version__}, torch {torch.__version__}"
    whole = {"version": 1, "source": source, **answers}
    path.write_text(json.dumps(whole, separators=(",", ":")) + "\n")


def main() -> None:
    """Write one file for each model."""
    text = book()
    for name in MODELS:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32
        )
        tokens = tokenizer.encode(text)
        prompts = [tokenizer.encode(prompt) for prompt in PROMPTS]
        continuations = [
            greedy(model, [ids], 64)[0] | {"text": prompt}
            for prompt, ids in zip(PROMPTS, prompts, strict=True)
        ]
        continuations += greedy(model, [tokens[:LONG_PROMPT]], 64)
        digest = hashlib.sha256(text.encode()).hexdigest()
        answers = {
            # The book stays out of the repository, but for the long prompt.
            "text": {"sha256": digest, "logprobs": score(model, tokens)["logprobs"]},
            "greedy": continuations,
            "embeddings": [
                embed(model, ids) for ids in (prompts[1], prompts[3], tokens[:300])
            ],
        }
        folder = Path("internal", "accuracy", "testdata")
        write(folder / f"{name.split('/')[1]}.json", answers)


if __name__ == "__main__":
    main()
