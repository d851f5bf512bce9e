version: 1
build:
    key:
        device: pthread-skylake-avx512-Intel(R) Xeon(R) Processor @ 2.00GHz
        vendor: GenuineIntel
        driver: 3.1+debian
        kernels: 8df33c9c5b300c23
        path: serial
        fused: false
        weights: f16
        block: {width: 32, heads: 2, inner: 128}
        blocks: 2
        vocab: 317
        context: 64
    model: '{Vocab:317 Context:64 Width:32 Heads:2 Blocks:2 Inner:128 Epsilon:1e-05 Activation:0 UnscaledAttention:false ScaleByBlock:false UntiedHead:false StartToken:316 EndToken:316}'
    first_block: 0
    end_block: 2
    settings: {flush_every: 0, queue_depth: 3, rows_at_once: 2, tile_columns: 64, tile_rows: 48, vector: 8}
rows: 512
