"""Alternate `gptpipe bench` with other engines on this CPU, and print the ratios.

Only the peers that are named take part. docs/cpu.md says how to prepare each.
A figure is the median over the rounds. A ratio is the median of each round's own
ratio, so that a machine whose speed drifts favours nobody.
"""

import argparse
import contextlib
import functools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DECODE_PROMPT, DECODE_TOKENS = 8, 128  # as `gptpipe bench` has them
STREAMS = 16
REPEATS = 5


@dataclass(frozen=True)
class Work:
    kind: str  # a workload of `gptpipe bench`, or "busy"
    weights: str
    tokens: int = 512  # of the prompt, for prefill and score
    position: int = 0  # where decode starts


WORK = {
    "decode-f16": Work("decode", "f16"),
    "decode-int8": Work("decode", "int8"),
    "prefill-f16": Work("prefill", "f16"),
    "prefill-int8": Work("prefill", "int8"),
    "score-f16": Work("score", "f16", 1024),
    "batch-f16": Work("batch", "f16"),
    "busy-f16": Work("busy", "f16"),
}
OTHER_WORK = {  # only by name
    "late-decode-f16": Work("decode", "f16", position=4000),  # too long for GPT-2
    "score-512-f16": Work("score", "f16"),
    "decode-stored": Work("decode", "stored"),  # --model is a GGUF file, for both
    "prefill-stored": Work("prefill", "stored"),
}

Measure = Callable[[], float]  # returns tokens a second


def run_json(*command: object) -> Any:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} ended with {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout)


def rate(tokens: int, run: Callable[[], object]) -> float:
    """Return tokens a second, as the median of some runs after a warm-up."""
    run()
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return tokens / statistics.median(seconds)


def token_ids(count: int) -> list[int]:
    return [1000 + 37 * i for i in range(count)]


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


class Engines:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args

    def bench(self, work: Work, only: str) -> Any:
        return run_json(
            *(self.args.gptpipe, "bench", "--json", "--device", "cpu"),
            *("--model", self.args.model, "--threads", self.args.threads),
            *("--weights", work.weights, "--only", only),
            *("--prompt-tokens", work.tokens, "--batch", STREAMS),
            *("--position", work.position),
        )

    def gptpipe(self, work: Work, kind: str) -> float:
        if kind == "busy":
            with busy_process():
                return self.gptpipe(work, "decode")
        return float(self.bench(work, kind)[f"{kind}_tok_s"])

    def bandwidth(self, work: Work) -> float:
        """Return the rate at which reading the weights would take all the time."""
        report = self.bench(work, "read")
        return float(report["read_gb_s"] * 1e9 / report["weight_bytes"])

    def llama(self, work: Work, gguf: Path) -> float:
        """Return the faster of llama.cpp's two ways of attending."""
        decode = work.kind == "decode"
        reports = run_json(
            *(self.args.llama_bench, "-m", gguf, "-t", self.args.threads),
            *("-p", 0 if decode else work.tokens, "-n", DECODE_TOKENS * decode),
            *("-d", work.position),
            *("-fa", "0,1", "-r", REPEATS, "-o", "json"),
        )
        return float(max(statistics.median(r["samples_ts"]) for r in reports))

    @functools.cached_property
    def generator(self) -> Any:
        import ctranslate2

        return ctranslate2.Generator(
            str(self.args.ctranslate2),
            compute_type="int8",
            intra_threads=self.args.threads,
        )

    def ctranslate2(self, work: Work) -> float:
        vocabulary = json.loads((self.args.ctranslate2 / "vocabulary.json").read_text())
        decode = work.kind == "decode"
        given, new = (DECODE_PROMPT, DECODE_TOKENS) if decode else (work.tokens, 1)
        prompt = [vocabulary[i] for i in token_ids(given)]

        def generate() -> None:
            # Leaving the prompt out of the result lets it run as one batch.
            results = self.generator.generate_batch(
                [prompt], min_length=new, max_length=new, include_prompt_in_result=False
            )
            assert len(results[0].sequences_ids[0]) == new

        return rate(new if decode else given, generate)

    @functools.cached_property
    def torch_model(self) -> Any:
        import torch
        import transformers

        torch.set_num_threads(self.args.threads)
        return transformers.AutoModelForCausalLM.from_pretrained(
            self.args.model, dtype=getattr(torch, self.args.dtype)
        )

    def transformers(self, work: Work) -> float:
        import torch

        model, ids = self.torch_model, torch.tensor([token_ids(work.tokens)])
        with torch.inference_mode():
            if work.kind == "prefill":
                return rate(work.tokens, lambda: model(ids, logits_to_keep=1))
            return rate(work.tokens, lambda: model(ids, labels=ids, use_cache=False))

    def peers(self, work: Work) -> dict[str, Measure]:
        args, peers = self.args, dict[str, Measure]()
        ggufs = {"f16": args.gguf_f16, "int8": args.gguf_q8, "stored": args.model}
        gguf = ggufs[work.weights]
        if work.kind in ("decode", "prefill"):
            if args.llama_bench and gguf:
                peers["llama.cpp"] = lambda: self.llama(work, gguf)
            if args.ctranslate2 and work.weights == "int8":
                peers["CTranslate2"] = lambda: self.ctranslate2(work)
        if work.kind == "decode" and not work.position:
            peers["read bandwidth"] = lambda: self.bandwidth(work)
        if (
            work.kind in ("prefill", "score")
            and work.weights != "stored"
            and args.transformers
        ):
            peers[f"transformers {args.dtype}"] = lambda: self.transformers(work)
        if work.kind in ("batch", "busy"):
            peers["one stream alone"] = lambda: self.gptpipe(work, "decode")
        return peers


def compare(name: str, engines: Engines, rounds: int) -> None:
    work = (WORK | OTHER_WORK)[name]
    peers = engines.peers(work)
    measures = {"gptpipe": lambda: engines.gptpipe(work, work.kind), **peers}
    rates: dict[str, list[float]] = {engine: [] for engine in measures}
    for number in range(rounds):
        for engine in reversed(measures) if number % 2 else measures:
            rates[engine].append(measures[engine]())
    ours = rates["gptpipe"]
    start = f"| {name} | {statistics.median(ours):.0f} |"
    if not peers:
        print(f"{start} | | |", flush=True)
    for peer in peers:
        ratios = [a / b for a, b in zip(ours, rates[peer], strict=True)]
        print(
            f"{start} {peer} | {statistics.median(rates[peer]):.0f} |",
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--gptpipe", default="./gptpipe", help="the built command")
    add("--model", default="openai-community/gpt2", help="a hub name or a folder")
    add("--threads", type=int, required=True, help="for every engine")
    add("--rounds", type=int, default=3)
    add("--only", nargs="+", choices=WORK | OTHER_WORK, default=list(WORK))
    add("--llama-bench", help="llama.cpp's, built for this machine")
    add("--gguf-f16", type=Path, help="the model for llama.cpp, at f16")
    add("--gguf-q8", type=Path, help="the model for llama.cpp, at Q8_0")
    add("--ctranslate2", type=Path, help="the model converted for CTranslate2")
    add("--transformers", action="store_true", help="time transformers too")
    add("--dtype", choices=["float32", "bfloat16"], default="float32", help="for it")
    args = parser.parse_args()
    if args.rounds < 1 or args.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    has_gguf = args.gguf_f16 or args.gguf_q8 or args.model.endswith(".gguf")
    if bool(args.llama_bench) != bool(has_gguf):
        parser.error("--llama-bench goes with --gguf-f16, --gguf-q8 or a GGUF --model")

    engines = Engines(args)
    print("| Work | gptpipe, tokens/s | Against | Tokens/s | Ratio (range) |")
    print("|---|---|---|---|---|")
    for name in args.only:
        compare(name, engines, args.rounds)


if __name__ == "__main__":
    main()
