# The workers in agents/, without torch: VIBEASR_URL must name a model server.
#   docker build -f docker/agent.Dockerfile -t vibeasr-agent .
FROM python:3.11-slim

RUN --mount=type=bind,target=/src \
    python3 -m pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode "/src[storage]" \
    && python3 -m pip uninstall --yes uv
COPY agents/ /app/

RUN useradd --uid 10001 --create-home vibeasr && install -d -o vibeasr /meetings
USER 10001
ENV NOTETAKER_DIRECTORY=/meetings NOTETAKER_HEALTH_PORT=8081 ASSISTANT_HEALTH_PORT=8081
ENV VIBEASR_SPOOL_DIR=/meetings/.spool
WORKDIR /app
VOLUME /meetings

HEALTHCHECK --interval=10s --start-period=2m \
    CMD ["python3", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/')"]
CMD ["python3", "notetaker.py", "start"]
