"""Measure a served model on LAMBADA: the share of passages whose last word it predicts.

    gptpipe serve -m EleutherAI/pythia-160m &
    python scripts/checks/lambada.py lambada_test.jsonl EleutherAI/pythia-160m

The file is OpenAI's version of the test set, with a passage's "text" on each line. As in
lm-evaluation-harness, the word is what follows the last space, and each of its tokens
must be the likeliest.
"""

import argparse
import itertools
import json
import random
import urllib.request
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

BATCH = 32


class Passage(NamedTuple):
    context: list[int]
    target: list[int]
    word: str


def read(path: Path, model: str) -> list[Passage]:
    tokenizer = tokenizers.Tokenizer.from_pretrained(model)
    passages = []
    with path.open(encoding="utf-8") as lines:
        for line in lines:
            text = json.loads(line)["text"]
            start, _, word = text.rpartition(" ")
            context, whole = tokenizer.encode(start).ids, tokenizer.encode(text).ids
            passages.append(Passage(context, whole[len(context) :], " " + word))
    return sorted(passages, key=lambda passage: len(passage.target))


def ask_server(url: str, passages: list[Passage]) -> list[bool]:
    right = []
    for length, alike in itertools.groupby(passages, lambda p: len(p.target)):
        while batch := list(itertools.islice(alike, BATCH)):
            prompts = [passage.context for passage in batch]
            body = {"prompt": prompts, "max_tokens": length, "temperature": 0}
            request = urllib.request.Request(
                f"{url}/v1/completions",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request) as reply:
                texts = {c["index"]: c["text"] for c in json.load(reply)["choices"]}
            right += [texts[i] == passage.word for i, passage in enumerate(batch)]
    return right


def ask_transformers(name: str, passages: list[Passage]) -> list[bool]:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_pretrained(name, dtype=torch.float32)
    right = []
    for context, target, _ in passages:
        ids = torch.tensor([context + target[:-1]])
        logits = model(ids, logits_to_keep=len(target)).logits[0]
        right.append(logits.argmax(-1).tolist() == target)
    return right


def report(who: str, right: list[bool]) -> None:
    share = sum(right) / len(right)
    print(f"{who}: {sum(right)} of {len(right)}, {share:.2%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", help="the hub name of the model that is served")
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--sample", type=int, help="take so many passages, by seed 1")
    parser.add_argument("--transformers", action="store_true", help="and compare")
    options = parser.parse_args()

    passages = read(options.data, options.model)
    if options.sample:
        chosen = random.Random(1).sample(range(len(passages)), options.sample)
        passages = [passages[i] for i in sorted(chosen)]
    served = ask_server(options.url, passages)
    report("gptpipe", served)
    if options.transformers:
        expected = ask_transformers(options.model, passages)
        report("transformers", expected)
        differing = sum(a != b for a, b in zip(served, expected, strict=True))
        print(f"they differ on {differing}")


if __name__ == "__main__":
    main()
