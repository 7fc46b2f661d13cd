unit_tests += {
  'approval': files('approval.c'),
  'decision': files('decision.c'),
  'distrust': files('distrust.c'),
  'dns': files('dns.c'),
  'hello': files('hello.c'),
  'host': files('host.c'),
  'http': files('http.c'),
  'request': files('request.c'),
  'resolver': files('resolver.c'),
  'rules': files('rules.c'),
  'socks': files('socks.c'),
  'tls-socket': files('tls_socket.c'),
}
