# The model server on VibeVoice and vLLM. From the repository's root:
#   docker build -f docker/gpu.Dockerfile -t vibeasr-gpu .
# vLLM's own image has uv, and the compilers that its kernels need at start.
FROM vllm/vllm-openai:v0.36.0

RUN --mount=type=bind,target=/src uv pip install --system --no-cache "/src[vllm]"

RUN useradd --uid 10001 --create-home vibeasr && install -d -o vibeasr /models
USER 10001
ENV HOME=/home/vibeasr HF_HOME=/models VLLM_CACHE_ROOT=/models/vllm
WORKDIR /home/vibeasr
VOLUME /models

EXPOSE 8765
HEALTHCHECK --interval=10s --start-period=2h \
    CMD ["python3", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8765/health')"]
# The device and the model are named, so a broken driver is an error and never another model.
ENTRYPOINT ["vibeasr", "serve", "--host", "0.0.0.0", "--device", "cuda", "--engine", "vllm", "--model", "microsoft/VibeVoice-ASR-Streaming-7B"]
