# Goes after compose.yaml, to serve VibeVoice on one NVIDIA GPU.
services:
  model:
    image: vibeasr-gpu
    build:
      dockerfile: docker/gpu.Dockerfile
    # vLLM's processes exchange tensors through shared memory.
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
