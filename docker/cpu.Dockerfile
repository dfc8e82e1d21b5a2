# The model server on Parakeet. From the repository's root:
#   docker build -f docker/cpu.Dockerfile -t vibeasr-cpu .
FROM python:3.11-slim

# Empty takes torch from the usual index, with several GB of CUDA libraries.
ARG TORCH_BACKEND=cpu
RUN --mount=type=bind,target=/src \
    python3 -m pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode \
        ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND} "/src[server]"

RUN useradd --uid 10001 --create-home vibeasr && install -d -o vibeasr /models
USER 10001
ENV HF_HOME=/models
VOLUME /models

EXPOSE 8765
HEALTHCHECK --interval=10s --start-period=30m \
    CMD ["python3", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8765/health')"]
ENTRYPOINT ["vibeasr", "serve", "--host", "0.0.0.0", "--device", "cpu", "--model", "nvidia/parakeet-tdt-0.6b-v3"]
