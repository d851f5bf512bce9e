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
workload: batch
generation: 1
candidates:
    - settings: {batch_ring: 8, batch_rows: 64, batch_strip: 6, batch_warps: 12, vector_rows: 8}
      us: 410.13
    - settings: {batch_ring: 8, batch_rows: 64, batch_strip: 8, batch_warps: 12, vector_rows: 4}
      us: 410.06
    - settings: {batch_ring: 8, batch_rows: 64, batch_strip: 6, batch_warps: 16, vector_rows: 4}
      us: 438.51
    - settings: {batch_ring: 8, batch_rows: 128, batch_strip: 6, batch_warps: 12, vector_rows: 2}
      us: 406.1
    - settings: {batch_ring: 6, batch_rows: 32, batch_strip: 6, batch_warps: 12, vector_rows: 4}
      us: 509.82
    - settings: {batch_ring: 4, batch_rows: 64, batch_strip: 4, batch_warps: 16, vector_rows: 4}
      us: 473.54
    - settings: {batch_ring: 12, batch_rows: 32, batch_strip: 8, batch_warps: 12, vector_rows: 4}
      us: 515.62
    - settings: {batch_ring: 12, batch_rows: 64, batch_strip: 8, batch_warps: 4, vector_rows: 8}
      us: 548.19
    - settings: {batch_ring: 8, batch_rows: 64, batch_strip: 3, batch_warps: 12, vector_rows: 4}
      us: 414.34
    - settings: {batch_ring: 8, batch_rows: 64, batch_strip: 6, batch_warps: 12, vector_rows: 4}
      us: 409.4
    - settings: {batch_ring: 8, batch_rows: 64, batch_strip: 8, batch_warps: 12, vector_rows: 8}
      us: 410.02
    - settings: {batch_ring: 8, batch_rows: 32, batch_strip: 6, batch_warps: 12, vector_rows: 8}
      us: 512.21
    - settings: {batch_ring: 8, batch_rows: 128, batch_strip: 6, batch_warps: 12, vector_rows: 8}
      us: 410.32
    - settings: {batch_ring: 6, batch_rows: 64, batch_strip: 6, batch_warps: 12, vector_rows: 8}
      us: 411.34
    - settings: {batch_ring: 8, batch_rows: 0, batch_strip: 6, batch_warps: 12, vector_rows: 2}
      us: 1147.26
    - settings: {batch_ring: 6, batch_rows: 16, batch_strip: 2, batch_warps: 8, vector_rows: 16}
      us: 1019.57
