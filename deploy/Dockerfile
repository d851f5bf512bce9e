# From the repository's root: docker build -f deploy/Dockerfile -t gptpipe:0.1 .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /gptpipe ./cmd/gptpipe

# The program loads OpenCL at run time, so it needs glibc and the loader. NVIDIA's
# container runtime brings the driver, but not the file that names it.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates ocl-icd-libopencl1 \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir -p /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
    && install -d -o 65532 -g 65532 /cache
COPY --from=build /gptpipe /usr/local/bin/gptpipe

# Models and compiled kernels go under /cache.
ENV HOME=/cache XDG_CACHE_HOME=/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["gptpipe"]
CMD ["serve", "--listen", ":8080", "--json"]
