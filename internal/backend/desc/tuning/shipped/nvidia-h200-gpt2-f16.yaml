version: 1
key:
    device: NVIDIA H200
    vendor: NVIDIA Corporation
    driver: 580.178.04
    kernels: b83bcf3c21679d0d
    path: tensor
    fused: true
    weights: f16
    block: {width: 768, heads: 12, inner: 3072}
    blocks: 12
    vocab: 50257
    context: 1024
settings:
    attention_group: 256
    attention_keys: 64
    attention_warps: 4
    batch_ring: 12
    batch_rows: 128
    batch_strip: 4
    batch_warps: 16
    flush_every: 0
    large_columns: 128
    large_depth: 32
    large_rows: 128
    large_stages: 3
    large_warp_columns: 64
    large_warp_rows: 64
    norm_group: 128
    queue_depth: 2
    select_group: 1024
    small_columns: 64
    small_depth: 64
    small_rows: 64
    small_stages: 2
    small_warp_columns: 32
    small_warp_rows: 32
    solo: 1
    vector_group: 128
    vector_rows: 4
timings:
    batch:
        default_us: 255.99
        best_us: 250.44
