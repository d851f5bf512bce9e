"""GPT-2 as a careful PyTorch user would run it on a CUDA card, for gpu_peers.py.

Each workload is compiled by torch.compile over cuBLAS and flash attention, and
replayed as a CUDA graph. Its ids and results stay on the card.
"""

from collections.abc import Callable
from typing import Any

import torch
from cpu_peers import DECODE_PROMPT, DECODE_TOKENS
from torch import Tensor, nn
from torch.nn import functional

BLOCKS, WIDTH, HEADS, CONTEXT = 12, 768, 12, 1024
VOCAB = 50304  # padded to a multiple of 64, which cuBLAS needs to be fast


class Block(nn.Module):
    def __init__(self, streams: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.projection = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        shape = (streams, HEADS, DECODE_PROMPT + DECODE_TOKENS, WIDTH // HEADS)
        self.keys = nn.Buffer(torch.randn(shape))
        self.values = nn.Buffer(torch.randn(shape))

    def decode_attention(self, q: Tensor, k: Tensor, v: Tensor, at: Tensor) -> Tensor:
        """Attend by plain sums, which the compiler fuses."""
        self.keys[:, :, at], self.values[:, :, at] = k, v
        scores = (q * self.keys).float().sum(-1) * q.shape[-1] ** -0.5
        later = torch.arange(scores.shape[-1], device=at.device) > at
        weights = scores.masked_fill(later, -torch.inf).softmax(-1)
        return (weights[..., None] * self.values).sum(2, keepdim=True).to(q.dtype)

    def forward(self, x: Tensor, at: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4).unbind()
        if len(at) == 1:
            attended = self.decode_attention(q, k, v, at)
        else:
            attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        inner = functional.gelu(self.up(self.norm2(x)), approximate="tanh")
        return x + self.down(inner)


class Model(nn.Module):
    def __init__(self, streams: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(VOCAB, WIDTH) * 0.02)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH) * 0.02)
        self.blocks = nn.ModuleList(Block(streams) for _ in range(BLOCKS))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, ids: Tensor, at: Tensor, scores: bool) -> Tensor:
        """Return each token's loss, or each text's greedy next token."""
        x = self.tokens[ids] + self.positions[at]
        for block in self.blocks:
            x = block(x, at)
        if not scores:
            return functional.linear(self.norm(x[:, -1:]), self.tokens).argmax(-1)
        logits = functional.linear(self.norm(x), self.tokens).flatten(0, 1).float()
        targets = ids.roll(-1, 1).flatten()
        return functional.cross_entropy(logits, targets, reduction="none")


def prepare(texts: int, length: int, scores: bool) -> Callable[[], None]:
    """Compile a workload, and return a function that runs it once.

    With a length of 1 that is DECODE_TOKENS steps, whose prompt is not computed.
    """
    decodes = length == 1
    with torch.device("cuda"):
        model = Model(texts if decodes else 0).half()
        ids, at = torch.randint(50000, (texts, length)), torch.arange(length)
    options: dict[str, Any] = {"coordinate_descent_tuning": decodes and texts == 1}
    compiled = torch.compile(model, fullgraph=True, options=options)
    for _ in range(3):
        compiled(ids, at, scores)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(ids, at, scores)
        if decodes:
            ids.copy_(result)
            at.add_(1)

    def run(keep: object = (compiled, ids, result)) -> None:  # the graph uses these
        if decodes:
            at.fill_(DECODE_PROMPT)
        for _ in range(DECODE_TOKENS if decodes else 1):
            graph.replay()

    return run
