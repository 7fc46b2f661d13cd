proxy_sources += files(
  'ask.c',
  'budget.c',
  'connections.c',
  'dns_stub.c',
  'http.c',
  'relay.c',
  'socks.c',
  'tunnel.c',
)
