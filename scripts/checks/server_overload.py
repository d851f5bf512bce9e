"""Overload a server that has the default limits, and measure its resident memory.

    go build -o gptpipe ./cmd/gptpipe
    python scripts/checks/server_overload.py ./gptpipe path/to/gpt2/tokenizer.json

It serves two blocks of random weights with GPT-2's tokenizer, on the CPU and on
loopback. For a minute 256 clients send the costliest requests that the limits allow,
and one more sends small ones. Then the replies that are under way are read to their
end. It fails if memory passes 1 GiB above that of the idle server with a full KV cache,
if a reply is neither a 429 nor what the idle server gave, or if a small request is
refused. Needs Linux, and no package.
"""

import argparse
import array
import contextlib
import json
import math
import random
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from itertools import chain, repeat
from pathlib import Path
from typing import Any

CLIENTS, ALLOWED_MIB = 256, 1024
VOCABULARY, CONTEXT, BLOCKS = 50257, 1024, 2
SEQUENCES = 64  # that the KV cache holds by default
LARGEST_BODY = (8 << 20) - 128
COMPLETIONS = "/v1/completions"


def write_model(folder: Path, width: int, tokenizer: Path) -> None:
    shapes = {"wte.weight": [VOCABULARY, width], "wpe.weight": [CONTEXT, width]}
    layers = {"ln_f": [width]}
    for block in range(BLOCKS):
        for name, shape in {
            "ln_1": [width],
            "attn.c_attn": [width, 3 * width],
            "attn.c_proj": [width, width],
            "ln_2": [width],
            "mlp.c_fc": [width, 4 * width],
            "mlp.c_proj": [4 * width, width],
        }.items():
            layers[f"h.{block}.{name}"] = shape
    for name, shape in layers.items():
        shapes |= {name + ".weight": shape, name + ".bias": shape[-1:]}

    tensors, size = {}, 0
    for name, shape in shapes.items():
        start, size = size, size + 4 * math.prod(shape)
        tensors[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, size]}
    header, draw = json.dumps(tensors).encode(), random.Random(1).gauss
    # Their number is a prime above the vocabulary, so that no embedding repeats.
    values = array.array("f", (draw(0, 0.2) for _ in range(65537))).tobytes()
    data = (values * (size // len(values) + 1))[:size]
    length = len(header).to_bytes(8, "little")
    (folder / "model.safetensors").write_bytes(length + header + data)
    config = {"model_type": "gpt2", "n_layer": BLOCKS, "n_embd": width}
    (folder / "config.json").write_text(json.dumps(config | {"n_head": width // 64}))
    shutil.copy(tokenizer, folder / "tokenizer.json")


class Server:
    def __init__(self, program: str, model: Path) -> None:
        log = model / "log"
        flags = ["-m", str(model), "--device", "cpu", "--listen", "127.0.0.1:0"]
        with log.open("wb") as file:
            self.process = subprocess.Popen([program, "serve", *flags], stderr=file)
        while "ready" not in log.read_text():
            if self.process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        self.port = int(re.findall(r"http://127\.0\.0\.1:(\d+)", log.read_text())[0])

    def connect(self) -> HTTPConnection:
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.connect()
        return connection

    def ask(self, path: str, body: bytes | None = None) -> bytes:
        with contextlib.closing(self.connect()) as connection:
            connection.request("POST" if body else "GET", path, body)
            return connection.getresponse().read()

    def fill_kv_cache(self) -> None:
        """Its pages are resident only once used, and they are outside the budget."""
        prompts = [[token] for token in range(SEQUENCES)]
        request = {"prompt": prompts, "max_tokens": CONTEXT - 1, "ignore_eos": True}
        self.ask(COMPLETIONS, compact(request))

    def memory_mib(self, field: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(field + r":\s*(\d+) kB", status)[0]) >> 10


@dataclass
class Kind:
    """A request, and its reply past starts_after. Without a reply, nothing is read."""

    name: str
    path: str
    body: bytes
    reply: Callable[[], Iterable[bytes]] | None = None
    starts_after: bytes = b"["


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def completion(
    server: Server, name: str, prompts: list[Any], copies: int, n: int, **fields: Any
) -> Kind:
    """Each choice must be what the idle server gives for its prompt alone."""
    fields |= {"temperature": 0, "ignore_eos": True}
    alone = []
    for prompt in prompts:
        reply = server.ask(COMPLETIONS, compact(fields | {"prompt": prompt}))
        alone.append(reply.partition(b'[{"index":0')[2].rpartition(b'],"usage"')[0])
        assert alone[-1], reply

    def choices() -> Iterator[bytes]:
        for index in range(len(prompts) * copies * n):
            yield b'%s{"index":%d' % (b"," if index else b"", index)
            yield alone[index // n % len(alone)]
        yield b'],"usage":'

    body = compact(fields | {"prompt": prompts * copies, "n": n})
    return Kind(name, COMPLETIONS, body, choices)


def heavy_kinds(server: Server) -> list[Kind]:
    long, other = [100] * CONTEXT, [101] * CONTEXT
    scored: dict[str, Any] = {"echo": True, "logprobs": 1, "max_tokens": 1}
    echoed: dict[str, Any] = {"echo": True, "logprobs": 20, "max_tokens": 0}
    bias = dict.fromkeys(range(VOCABULARY), 1)
    echoes = completion(server, "2,048 echoes", [long], 1, 2048, **echoed)
    stream = {"prompt": ["Hi"] * 2048, "max_tokens": 1000, "logprobs": 20}
    stream |= {"stream": True, "ignore_eos": True}
    # GPT-2's token 35496 is its longest, and 23926 is 64 equals signs.
    longest, ids, words = ("ÃÂ" * 32).encode(), LARGEST_BODY // 6000, LARGEST_BODY // 64
    return [
        completion(server, "2,048 samples", ["Hi"], 1, 2048, max_tokens=32),
        completion(server, "32 prompts to score", [long, other], 16, 1, **scored),
        echoes,
        Kind("2,048 echoes, unread", COMPLETIONS, echoes.body),
        completion(server, "8 MiB of ids", [long, other], 1020, 1, max_tokens=1),
        completion(server, "64 prompts, full bias", ["Hi"], 64, 1, logit_bias=bias),
        Kind("2,048 streams, unread", COMPLETIONS, compact(stream)),
        Kind(
            "8 MiB to /detokenize",
            "/detokenize",
            compact({"tokens": [35496] * 1000 * ids}),
            lambda: chain(repeat(longest * 1000, ids), [b'"}']),
            starts_after=b'{"prompt":"',
        ),
        Kind(
            "8 MiB to /tokenize",
            "/tokenize",
            compact({"prompt": "=" * 64 * words}),
            lambda: [b"23926," * (words - 1), b"23926]}"],
        ),
    ]


def is_right(
    response: HTTPResponse, starts_after: bytes, want: Iterable[bytes]
) -> bool:
    start = b""
    while not start.endswith(starts_after) and len(start) < 1000:
        start += response.read(1) or b"?"
    return all(response.read(len(part)) == part for part in want)


class Load:
    def __init__(self, server: Server) -> None:
        self.server, self.lock = server, threading.Lock()
        self.stopped = threading.Event()  # no new request is sent
        self.open: dict[socket.socket, Kind] = {}
        self.outcomes: Counter[tuple[str, str]] = Counter()

    def client(self, kind: Kind) -> None:
        while not self.stopped.is_set():
            outcome = self.send(kind)
            with self.lock:
                self.outcomes[kind.name, outcome] += 1
            if outcome != "right":
                self.stopped.wait(1)  # as Retry-After says

    def send(self, kind: Kind) -> str:
        with contextlib.closing(self.server.connect()) as connection:
            own = connection.sock
            with self.lock:
                self.open[own] = kind
            try:
                connection.request("POST", kind.path, kind.body)
                outcome = self.judge(kind, connection.getresponse())
            except (OSError, HTTPException) as error:
                outcome = f"WRONG: {error!r}"
            with self.lock:
                hung_up = self.open.pop(own, None) is None
        return "hung up" if hung_up and outcome.startswith("WRONG") else outcome

    def judge(self, kind: Kind, response: HTTPResponse) -> str:
        if response.status == 429:
            return "429"
        if response.status != 200:
            return f"WRONG: status {response.status}"
        if kind.reply is None:
            self.stopped.wait()
            return "200"
        right = is_right(response, kind.starts_after, kind.reply())
        return "right" if right else "WRONG: another reply"

    def hang_up(self, readers_too: bool) -> None:
        with self.lock:
            for own, kind in list(self.open.items()):
                if readers_too or kind.reply is None:
                    del self.open[own]
                    with contextlib.suppress(OSError):
                        own.shutdown(socket.SHUT_RDWR)


def overload(server: Server, only: str, hang_up: bool) -> list[str]:
    """Prints the figures, and returns the faults."""
    server.fill_kv_cache()
    idle = server.memory_mib("VmRSS")
    kinds = [kind for kind in heavy_kinds(server) if re.search(only, kind.name)]
    if not kinds:
        return [f"no request's name matches {only}"]
    small = completion(server, "a small request", ["Hi"], 1, 1, max_tokens=4)
    load = Load(server)
    clients = [
        threading.Thread(target=load.client, args=[kind], daemon=True)
        for kind in [kinds[i % len(kinds)] for i in range(CLIENTS)] + [small]
    ]
    for client in clients:
        client.start()
    time.sleep(60)
    load.stopped.set()
    for client in clients:
        while client.is_alive():
            load.hang_up(readers_too=hang_up)
            client.join(1)

    for kind in [*kinds, small]:
        counts = sorted(
            (k[1], n) for k, n in load.outcomes.items() if k[0] == kind.name
        )
        print(f"{kind.name:24}", ", ".join(f"{what}: {n}" for what, n in counts))
    above = server.memory_mib("VmHWM") - idle
    print(f"resident: {idle} MiB idle, and {above} MiB above that at the peak")

    faults = [f"{name}: {what}" for name, what in load.outcomes if "WRONG" in what]
    if above > ALLOWED_MIB:
        faults.append(f"that is more than {ALLOWED_MIB} MiB")
    if load.outcomes[small.name, "429"] or not load.outcomes[small.name, "right"]:
        faults.append("small requests were locked out")
    for _ in range(60):
        if b"\ngptpipe_request_memory_bytes 0\n" in server.ask("/metrics"):
            return faults
        time.sleep(1)
    return [*faults, "memory is still reserved a minute after the last client left"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("program", help="the gptpipe command")
    parser.add_argument("tokenizer", type=Path, help="GPT-2's tokenizer.json")
    parser.add_argument("--width", type=int, default=64, help="a multiple of 64")
    parser.add_argument("--only", default="", help="a pattern for the requests' names")
    parser.add_argument(
        "--hang-up", action="store_true", help="wait for no reply after the minute"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), args.width, args.tokenizer)
        server = Server(args.program, Path(folder))
        try:
            faults = overload(server, args.only, args.hang_up)
        finally:
            server.process.kill()
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
