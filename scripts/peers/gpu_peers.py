"""Run `gptpipe bench` beside transformers and compiled PyTorch on one CUDA card.

All take GPT-2 small's shape, with random f16 weights, and the workloads of
`gptpipe bench`. It prints a Markdown table of tokens a second. Beside the
engines stands the card's ceiling: its read bandwidth over the weights' bytes for
decode, and its rate in a large f16 matrix product for prefill and score.

    python scripts/peers/gpu_peers.py --gptpipe ./gptpipe
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import torch
from cpu_peers import DECODE_PROMPT, DECODE_TOKENS, rate
from transformers import GPT2Config, GPT2LMHeadModel

STREAMS, TEXTS, TEXT_TOKENS = 32, 16, 1024
WORK = ("decode", "batch", "prefill", "score")


def gpu_rate(count: int, run: Callable[[], object]) -> float:
    def to_the_end() -> None:
        run()
        torch.cuda.synchronize()

    return rate(count, to_the_end)


def random_ids(rows: int, columns: int) -> torch.Tensor:
    return torch.randint(50000, (rows, columns), device="cuda")


def transformers_rates(model: Any) -> dict[str, float]:
    def generate(streams: int) -> float:
        ids = random_ids(streams, DECODE_PROMPT)
        options = {
            "attention_mask": torch.ones_like(ids),
            "min_new_tokens": DECODE_TOKENS,
            "max_new_tokens": DECODE_TOKENS,
            "do_sample": False,
            "pad_token_id": 0,
        }
        return gpu_rate(streams * DECODE_TOKENS, lambda: model.generate(ids, **options))

    texts = random_ids(TEXTS, TEXT_TOKENS)
    return {
        "decode": generate(1),
        "batch": generate(STREAMS),
        "prefill": gpu_rate(TEXT_TOKENS, lambda: model(texts[:1], logits_to_keep=1)),
        "score": gpu_rate(texts.numel(), lambda: model(texts, labels=texts)),
    }


class Decoder:
    """One greedy step over a fixed cache, with nothing left on the host."""

    def __init__(self, model: Any, streams: int) -> None:
        self.body = model.transformer
        config = model.config
        length = DECODE_PROMPT + DECODE_TOKENS
        shape = (streams, config.n_head, length, config.n_embd // config.n_head)
        self.cache = [
            [torch.zeros(shape, dtype=torch.half, device="cuda") for _ in "kv"]
            for _ in self.body.h
        ]
        self.layers = [
            [
                (layer.weight.T.contiguous(), layer.bias.data)
                for layer in (h.attn.c_attn, h.attn.c_proj, h.mlp.c_fc, h.mlp.c_proj)
            ]
            for h in self.body.h
        ]
        self.positions = torch.arange(length, device="cuda")

    def step(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        functional = torch.nn.functional
        x = self.body.wte(tokens) + self.body.wpe(position)
        seen = (self.positions <= position).view(1, 1, 1, -1)
        for h, (qkv, out, up, down), (keys, values) in zip(
            self.body.h, self.layers, self.cache, strict=True
        ):
            parts = functional.linear(h.ln_1(x), *qkv)
            q, k, v = parts.view(len(x), 3, keys.shape[1], 1, -1).unbind(1)
            keys[:, :, position], values[:, :, position] = k, v
            if len(x) == 1:  # as plain sums, which the compiler fuses
                scores = (q * keys).float().sum(-1) * q.shape[-1] ** -0.5
                weights = scores.masked_fill(~seen[:, :, 0], -torch.inf).softmax(-1)
                attended = (weights[..., None] * values).sum(2).half()
            else:
                attended = functional.scaled_dot_product_attention(
                    q, keys, values, seen
                )
            x = x + functional.linear(attended.reshape(x.shape), *out)
            hidden = functional.linear(h.ln_2(x), *up)
            x = x + functional.linear(
                functional.gelu(hidden, approximate="tanh"), *down
            )
        return functional.linear(self.body.ln_f(x), self.body.wte.weight).argmax(-1)


def graph_rate(model: Any, streams: int, compiled: bool) -> float:
    """Replay the step as a CUDA graph. The prompt is not computed, nor timed."""
    step: Callable[..., torch.Tensor] = Decoder(model, streams).step
    if compiled:
        options: dict[str, Any] = {"coordinate_descent_tuning": True}
        step = torch.compile(step, fullgraph=True, options=options)
    tokens = random_ids(streams, 1)[:, 0]
    position = torch.tensor([DECODE_PROMPT], device="cuda")
    for _ in range(3):
        step(tokens, position)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tokens.copy_(step(tokens, position))
        position.add_(1)

    def decode() -> None:
        position.fill_(DECODE_PROMPT)
        for _ in range(DECODE_TOKENS):
            graph.replay()

    return gpu_rate(streams * DECODE_TOKENS, decode)


def ceilings(config: Any, report: Any) -> dict[str, float]:
    size = 8192
    matrix = torch.randn(size, size, dtype=torch.half, device="cuda")
    flops = gpu_rate(10 * 2 * size**3, lambda: [matrix @ matrix for _ in range(10)])
    width = config.n_embd
    coils = config.n_layer * (24 * width**2 + 2 * TEXT_TOKENS * width)
    steps = report["read_gb_s"] * 1e9 / report["weight_bytes"]
    print(f"{report['read_gb_s']:,.0f} GB/s, {flops / 1e12:.0f} TFLOP/s")
    return {
        "decode": steps,
        "batch": STREAMS * steps,
        "prefill": flops / coils,
        "score": flops / (coils + 2 * width * config.vocab_size),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gptpipe", default="gptpipe", help="the command to run")
    parser.add_argument("--device", default="opencl", help="the card, for gptpipe")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA card")

    command = [args.gptpipe, "bench", "--json", "--synthetic", "gpt2"]
    report = json.loads(subprocess.check_output([*command, "--device", args.device]))
    print(f"{report['description']}; torch {torch.__version__}", flush=True)

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model: Any = GPT2LMHeadModel(GPT2Config())
    model = model.half().cuda().eval()
    columns = {
        "gptpipe": {work: report[f"{work}_tok_s"] for work in WORK},
        "transformers": transformers_rates(model),
        "PyTorch, CUDA graph": {
            "decode": graph_rate(model, 1, compiled=False),
            "batch": graph_rate(model, STREAMS, compiled=False),
        },
        "with torch.compile": {"decode": graph_rate(model, 1, compiled=True)},
        "Ceiling": ceilings(model.config, report),
    }
    print("| Work | " + " | ".join(columns) + " | gptpipe's share |")
    print("|---" * (len(columns) + 2) + "|")
    for work in WORK:
        cells = [f"{c[work]:,.0f}" if work in c else "" for c in columns.values()]
        share = columns["gptpipe"][work] / columns["Ceiling"][work]
        print(f"| {work} | {' | '.join(cells)} | {share:.0%} |")


if __name__ == "__main__":
    main()
