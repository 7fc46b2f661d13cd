sources += files(
  'anchors.c',
  'authority.c',
  'filter.c',
  'heads.c',
  'openssl.c',
  'session.c',
  'session_request.c',
  'session_response.c',
  'wire.c',
  'worker.c',
)
