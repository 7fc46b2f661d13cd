parse_sources += files(
  'address.c',
  'certificates.c',
  'dns.c',
  'hello.c',
  'host.c',
  'http.c',
  'http_body.c',
  'mask.c',
  'request.c',
  'socks.c',
  'upstream.c',
  'url_path.c',
)
