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
workload: prefill
generation: 1
candidates:
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 2, large_warp_columns: 64, large_warp_rows: 64, norm_group: 128, small_columns: 64, small_depth: 64, small_rows: 64, small_stages: 2, small_warp_columns: 32, small_warp_rows: 32}
      us: 3103.84
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 3, large_warp_columns: 64, large_warp_rows: 64, norm_group: 128, small_columns: 64, small_depth: 64, small_rows: 64, small_stages: 2, small_warp_columns: 32, small_warp_rows: 32}
      us: 2871.17
    - settings: {attention_keys: 32, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 256, large_stages: 2, large_warp_columns: 32, large_warp_rows: 64, norm_group: 128, small_columns: 256, small_depth: 64, small_rows: 64, small_stages: 1, small_warp_columns: 32, small_warp_rows: 32}
      us: 4067.13
    - settings: {attention_keys: 128, attention_warps: 8, large_columns: 128, large_depth: 64, large_rows: 64, large_stages: 3, large_warp_columns: 64, large_warp_rows: 64, norm_group: 64, small_columns: 64, small_depth: 32, small_rows: 64, small_stages: 3, small_warp_columns: 32, small_warp_rows: 64}
      us: 3595.77
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 3, large_warp_columns: 64, large_warp_rows: 64, norm_group: 64, small_columns: 64, small_depth: 64, small_rows: 32, small_stages: 2, small_warp_columns: 32, small_warp_rows: 32}
      us: 2894.62
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 3, large_warp_columns: 64, large_warp_rows: 64, norm_group: 128, small_columns: 64, small_depth: 64, small_rows: 64, small_stages: 2, small_warp_columns: 64, small_warp_rows: 32}
      us: 2884.31
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 64, large_rows: 64, large_stages: 3, large_warp_columns: 64, large_warp_rows: 64, norm_group: 128, small_columns: 64, small_depth: 64, small_rows: 64, small_stages: 2, small_warp_columns: 32, small_warp_rows: 32}
      us: 3435.77
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 2, large_warp_columns: 64, large_warp_rows: 64, norm_group: 64, small_columns: 64, small_depth: 64, small_rows: 64, small_stages: 3, small_warp_columns: 32, small_warp_rows: 32}
      us: 2980.51
    - settings: {attention_keys: 128, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 2, large_warp_columns: 64, large_warp_rows: 32, norm_group: 128, small_columns: 64, small_depth: 64, small_rows: 32, small_stages: 2, small_warp_columns: 64, small_warp_rows: 16}
      us: 3335.79
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 1, large_warp_columns: 64, large_warp_rows: 64, norm_group: 128, small_columns: 64, small_depth: 64, small_rows: 32, small_stages: 3, small_warp_columns: 32, small_warp_rows: 32}
      us: 3582.08
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 3, large_warp_columns: 64, large_warp_rows: 64, norm_group: 128, small_columns: 64, small_depth: 64, small_rows: 128, small_stages: 2, small_warp_columns: 32, small_warp_rows: 32}
      us: 2937.98
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 2, large_warp_columns: 64, large_warp_rows: 16, norm_group: 128, small_columns: 128, small_depth: 64, small_rows: 256, small_stages: 2, small_warp_columns: 32, small_warp_rows: 64}
      us: 4282.3
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 128, large_depth: 32, large_rows: 128, large_stages: 2, large_warp_columns: 64, large_warp_rows: 64, norm_group: 64, small_columns: 64, small_depth: 16, small_rows: 64, small_stages: 2, small_warp_columns: 32, small_warp_rows: 64}
      us: 3898.93
    - settings: {attention_keys: 64, attention_warps: 4, large_columns: 256, large_depth: 32, large_rows: 128, large_stages: 3, large_warp_columns: 64, large_warp_rows: 64, norm_group: 128, small_columns: 64, small_depth: 64, small_rows: 64, small_stages: 2, small_warp_columns: 64, small_warp_rows: 32}
      us: 3331.21
    - settings: {attention_keys: 128, attention_warps: 1, large_columns: 64, large_depth: 64, large_rows: 128, large_stages: 3, large_warp_columns: 64, large_warp_rows: 64, norm_group: 32, small_columns: 128, small_depth: 16, small_rows: 32, small_stages: 4, small_warp_columns: 64, small_warp_rows: 32}
      us: 3931.67
    - settings: {attention_keys: 32, attention_warps: 4, large_columns: 64, large_depth: 32, large_rows: 256, large_stages: 4, large_warp_columns: 32, large_warp_rows: 32, norm_group: 32, small_columns: 64, small_depth: 16, small_rows: 32, small_stages: 1, small_warp_columns: 64, small_warp_rows: 32}
      us: 4467.5
