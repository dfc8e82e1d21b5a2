# For `livekit-server --config`: a server that this machine alone can reach.
port: 7880
bind_addresses: [127.0.0.1]
rtc:
  tcp_port: 0
  udp_port: 7882
  node_ip: 127.0.0.1
  enable_loopback_candidate: true
  ips:
    includes: [127.0.0.1/32]
  # Without a STUN server here, LiveKit sends its clients to public ones. Loopback needs none, so
  # this names a port where nothing listens. It must not be udp_port: a client takes every packet
  # from its STUN server for a STUN reply, and would never connect.
  stun_servers: ["127.0.0.1:7883"]
