tls_sources += files(
  'authority.c',
  'filter.c',
  'heads.c',
  'openssl.c',
  'refresh.c',
  'session.c',
  'session_http.c',
  'socket.c',
  'worker.c',
)
