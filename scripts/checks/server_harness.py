"""Run small tasks in lm-evaluation-harness on a server and on transformers, and compare.

    gptpipe serve --weights f32 &
    python scripts/checks/server_harness.py http://127.0.0.1:8080

The server must run openai-community/gpt2, and ask for no key.
Needs: pip install 'lm_eval[api,hf]'
"""

import sys
from typing import Any

import datasets
import lm_eval

MODEL = "openai-community/gpt2"
TOLERANCE = 0.002

QUESTIONS = [
    ("The capital of France is", ["Paris", "Berlin", "a kind of cheese"]),
    ("Once upon a", ["time", "thyme", "time, there was"]),
    ("One, two, three,", ["four", "four, five, six", "banana"]),
    ("def add(a, b):\n    return", ["a + b", "None", "a - b\n"]),
    ("Le café est très", ["chaud", "crème brûlée", "😀"]),
    ("東京は日本の", ["首都です", "猫", "capital"]),
    ("The end.<|endoftext|>The", ["first", "end.<|endoftext|>", "zebra"]),
    ("", ["The", "Hello, world", "xq"]),
    ("The quick brown fox jumps over the lazy dog. " * 98 + "The", ["quick", "slow"]),
]


def task(
    name: str, questions: list[tuple[str, list[str]]], **settings: Any
) -> dict[str, Any]:
    rows = datasets.Dataset.from_list(
        [{"context": q, "choices": c} for q, c in questions]
    )
    return {
        "task": name,
        "custom_dataset": lambda **_: datasets.DatasetDict(test=rows),
        "test_split": "test",
        "doc_to_text": "context",
        **settings,
    }


def evaluate(backend: str, arguments: str) -> dict[str, list[Any]]:
    """Return each task's responses, a list for each question."""
    choose = {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
    }
    write = {"output_type": "generate_until", "doc_to_target": "context"}
    until = {"until": ["."], "max_gen_toks": 12, "do_sample": False}
    tasks: list[Any] = [
        task("choose", QUESTIONS, **choose),
        task("write", QUESTIONS[:4], generation_kwargs=until, **write),
    ]
    results: Any = lm_eval.simple_evaluate(
        model=backend,
        model_args=arguments,
        tasks=tasks,
        device="cpu",
        batch_size=1 if backend == "hf" else 4,
    )
    return {
        name: [
            sample["filtered_resps"]
            for sample in sorted(samples, key=lambda s: s["doc_id"])
        ]
        for name, samples in results["samples"].items()
    }


def main() -> None:
    (url,) = sys.argv[1:]
    expected = evaluate("hf", f"pretrained={MODEL},dtype=float32")
    for tokenizer in ("huggingface", "remote"):
        arguments = f"model={MODEL},base_url={url}/v1/completions,max_length=1024"
        served = evaluate(
            "local-completions", f"{arguments},tokenizer_backend={tokenizer}"
        )
        assert served["write"] == expected["write"], (
            served["write"],
            expected["write"],
        )
        errors = []
        for got, want in zip(served["choose"], expected["choose"], strict=True):
            assert got.index(max(got)) == want.index(max(want)), (got, want)
            assert [greedy for _, greedy in got] == [greedy for _, greedy in want], (
                got,
                want,
            )
            errors += [abs(a - b) for (a, _), (b, _) in zip(got, want, strict=True)]
        print(
            f"{tokenizer} tokenizer: {len(errors)} log-likelihoods within {max(errors):.1e}"
        )
        assert max(errors) <= TOLERANCE


if __name__ == "__main__":
    main()
