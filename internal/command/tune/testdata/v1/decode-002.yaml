version: 1
key:
    device: NVIDIA H200
    vendor: NVIDIA Corporation
    driver: 580.178.04
    kernels: f3b34ee29ce8705c
    path: tensor
    fused: true
    weights: f16
    block: {width: 768, heads: 12, inner: 3072}
    blocks: 12
    vocab: 50257
    context: 1024
workload: decode
generation: 2
candidates:
    - settings: {attention_group: 256, flush_every: 1, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 3, solo_ring: 8, solo_splits: 4, solo_warps: 12, vector_group: 128}
      us: 155.62
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 1, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 1, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 181.62
    - settings: {attention_group: 256, flush_every: 1, queue_depth: 2, select_group: 1024, solo: 0, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 293.04
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 8, solo_splits: 4, solo_warps: 16, vector_group: 128}
      us: 153.11
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 3, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 2, solo_ring: 8, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 153.77
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 12, solo_splits: 2, solo_warps: 12, vector_group: 128}
      us: 159.45
    - settings: {attention_group: 256, flush_every: 2, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 155.34
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 1, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 156.08
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 4, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 8, solo_splits: 3, solo_warps: 12, vector_group: 128}
      us: 153.99
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 1, solo_ring: 12, solo_splits: 1, solo_warps: 6, vector_group: 128}
      us: 158.31
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 1, solo_ring: 8, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 153.17
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 1, solo_ring: 8, solo_splits: 3, solo_warps: 12, vector_group: 128}
      us: 153.56
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 0, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 289.24
    - settings: {attention_group: 256, flush_every: 1, queue_depth: 3, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 8, solo_splits: 4, solo_warps: 12, vector_group: 128}
      us: 153.84
    - settings: {attention_group: 512, flush_every: 0, queue_depth: 3, select_group: 128, solo: 0, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 64}
      us: 293.4
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 3, solo_ring: 1, solo_splits: 2, solo_warps: 6, vector_group: 128}
      us: 177.8
