# From the repository's root:
#
#   docker build -f deploy/Dockerfile -t polylora:cpu .
#   docker build -f deploy/Dockerfile -t polylora:cuda . \
#       --build-arg BUILD_IMAGE=nvidia/cuda:13.0.2-devel-ubuntu24.04 \
#       --build-arg RUN_IMAGE=nvidia/cuda:13.0.2-runtime-ubuntu24.04
#   docker build -f deploy/Dockerfile -t polylora:download --target download .

ARG BUILD_IMAGE=debian:12-slim
ARG RUN_IMAGE=debian:12-slim

# With an init container for the download, the worker's own needs no token and can keep its cache read-only.
FROM debian:12-slim AS download
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3-venv \
    && python3 -m venv /opt/hub \
    && /opt/hub/bin/pip install --no-cache-dir 'huggingface_hub==2.8.*' \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532
ENTRYPOINT ["/opt/hub/bin/hf"]

# The CUDA back end is built where there is nvcc.
FROM ${BUILD_IMAGE} AS build
COPY . /source
RUN /source/dev package

FROM ${RUN_IMAGE} AS worker
COPY --from=build /source/build-package/*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/polylora_*.deb \
    && rm -rf /tmp/polylora_*.deb /var/lib/apt/lists/*
USER 65532:65532
EXPOSE 50051 50052 8000
ENTRYPOINT ["polylora"]
CMD ["serve"]
