# LiveKit's server, the model server and the note-taker. docs/deployment.md has the settings.
name: vibeasr

x-confined: &confined
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # LiveKit gives every participant one address for media, which is 127.0.0.1 by default, so the
  # note-taker must share its network. This idle container holds it. If LiveKit's own did, the
  # note-taker would be cut off for good when LiveKit restarts.
  network:
    <<: *confined
    image: &livekit-image livekit/livekit-server:v1.13.5
    user: "10001:10001"
    entrypoint: [tail, -f, /dev/null]
    ports:
      - "127.0.0.1:7880:7880"
      - "${LIVEKIT_MEDIA_BIND:-127.0.0.1}:7881:7881"
      - "${LIVEKIT_MEDIA_BIND:-127.0.0.1}:7882:7882/udp"

  livekit:
    <<: *confined
    image: *livekit-image
    user: "10001:10001"
    network_mode: service:network
    environment:
      LIVEKIT_KEYS: "${LIVEKIT_API_KEY:?set it in docker/.env}: ${LIVEKIT_API_SECRET:?set it in docker/.env}"
      # Without a STUN server, clients are told to use public ones. With node_ip none is needed.
      LIVEKIT_CONFIG: |
        port: 7880
        rtc:
          tcp_port: 7881
          udp_port: 7882
          node_ip: ${LIVEKIT_NODE_IP:-127.0.0.1}
          use_external_ip: false
          enable_loopback_candidate: true
          stun_servers: ["${LIVEKIT_NODE_IP:-127.0.0.1}:3478"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:7880"]
      interval: 5s

  model:
    <<: *confined
    image: vibeasr-cpu
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/cpu.Dockerfile
    environment:
      VIBEASR_API_KEY: ${VIBEASR_API_KEY:?set it in docker/.env}
    volumes: ["models:/models"]
    ports: ["127.0.0.1:8765:8765"]
    stop_grace_period: 30s

  notetaker:
    <<: *confined
    image: vibeasr-agent
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/agent.Dockerfile
    network_mode: service:network
    environment:
      LIVEKIT_URL: ws://127.0.0.1:7880
      LIVEKIT_API_KEY: ${LIVEKIT_API_KEY}
      LIVEKIT_API_SECRET: ${LIVEKIT_API_SECRET}
      VIBEASR_URL: ws://model:8765
      VIBEASR_API_KEY: ${VIBEASR_API_KEY}
      NOTETAKER_DIRECTORY: ${NOTETAKER_DIRECTORY:-/meetings}
      # Passed on only if they are set.
      VIBEASR_OFFLINE_URL:
      VIBEASR_OFFLINE_API_KEY:
      VIBEASR_LLM_URL:
      VIBEASR_LLM_MODEL:
      VIBEASR_LLM_API_KEY:
      VIBEASR_LLM_CONTEXT:
      VIBEASR_WEBHOOK_URL:
      VIBEASR_WEBHOOK_SECRET:
      NOTETAKER_KEEP_DAYS:
      NOTETAKER_LEAVE_AFTER_S:
      NOTETAKER_ROOMS:
      NOTETAKER_ATTRIBUTES:
      NOTETAKER_E2EE_KEY:
      NOTETAKER_PHONE_NUMBERS:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_REGION:
      AWS_ENDPOINT_URL:
    volumes: ["meetings:/meetings"]
    depends_on:
      livekit: {condition: service_healthy}
      # Meetings are recorded while the model loads, and get their text later.
      model: {condition: service_started}
    # As long as the worker waits for its meetings to end. `docker compose stop -t 0` does not wait.
    stop_grace_period: 8h

volumes:
  models:
  meetings:
