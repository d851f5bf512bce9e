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
generation: 1
candidates:
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 152.56
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 1, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 154.44
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 3, solo_ring: 12, solo_splits: 4, solo_warps: 12, vector_group: 128}
      us: 158.33
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 1, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 6, vector_group: 128}
      us: 176.63
    - settings: {attention_group: 256, flush_every: 2, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 158.37
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 3, solo_ring: 12, solo_splits: 2, solo_warps: 12, vector_group: 128}
      us: 159.79
    - settings: {attention_group: 128, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 0, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 291.03
    - settings: {attention_group: 256, flush_every: 1, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 12, solo_splits: 4, solo_warps: 12, vector_group: 128}
      us: 156.52
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 16, vector_group: 128}
      us: 157.76
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 3, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 1, solo_ring: 8, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 157.52
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 158.88
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 3, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 2, solo_ring: 8, solo_splits: 4, solo_warps: 12, vector_group: 128}
      us: 155.73
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 1, select_group: 1024, solo: 0, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 128}
      us: 319.81
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 2, select_group: 1024, solo: 1, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 3, solo_warps: 12, vector_group: 128}
      us: 154.38
    - settings: {attention_group: 256, flush_every: 0, queue_depth: 1, select_group: 1024, solo: 1, solo_early: 0, solo_prefetch: 0, solo_ring: 3, solo_splits: 3, solo_warps: 4, vector_group: 128}
      us: 235.54
    - settings: {attention_group: 256, flush_every: 2, queue_depth: 4, select_group: 512, solo: 0, solo_early: 1, solo_prefetch: 2, solo_ring: 12, solo_splits: 6, solo_warps: 12, vector_group: 192}
      us: 292.81
