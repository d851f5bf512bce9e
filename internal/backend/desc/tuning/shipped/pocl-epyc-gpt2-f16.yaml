version: 1
key:
    device: pthread-haswell-AMD EPYC
    vendor: AuthenticAMD
    driver: 3.1+debian
    kernels: e2c89c4590b675dc
    path: serial
    fused: false
    weights: f16
    block: {width: 768, heads: 12, inner: 3072}
    blocks: 12
    vocab: 50257
    context: 1024
settings:
    flush_every: 1
    queue_depth: 2
    tile_columns: 64
    vector: 8
timings:
    decode:
        default_us: 14846.52
        best_us: 12089.05
