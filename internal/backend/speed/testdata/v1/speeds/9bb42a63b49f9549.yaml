version: 1
key:
    gpu: Iris Xe
    driver: "23.17"
    launch: auto
    cpu: Core i7
    threads: 0
    model: '{Width:768}'
    weights: f16
times:
    gpu: 1.5s
    cpu: 900ms
