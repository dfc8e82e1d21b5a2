# For `livekit-server --dev --config`: a server that this machine alone can reach.
bind_addresses: [127.0.0.1]
rtc:
  tcp_port: 0
  udp_port: 7882
  node_ip: 127.0.0.1
  enable_loopback_candidate: true
  ips:
    includes: [127.0.0.1/32]
  # Without one, clients are told to use public STUN servers.
  stun_servers: ["127.0.0.1:7882"]
