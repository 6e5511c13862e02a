# Build from the repository's root: docker build -f infra/image/Dockerfile -t trocar:0.3.0.dev0 .
# PyTorch's wheels bring their own CUDA libraries, so the host needs only NVIDIA's driver.
FROM python:3.11-slim-bookworm

# KubeRay's health probes need wget, and a user's pipeline needs g++ for torch.compile.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -r /var/lib/apt/lists

COPY constraints.txt pyproject.toml README.md /src/
COPY launch /src/launch
COPY search_spaces /src/search_spaces
COPY trainables /src/trainables
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src

RUN useradd --create-home --uid 1000 trocar
USER 1000
WORKDIR /home/trocar
# Only this file stops Ray from probing cloud metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml

# GKE mounts the driver's libraries in /usr/local/nvidia, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:// \
    RAY_worker_niceness=0

CMD ["trocar", "--help"]
