sources += files(
  'cure.c',
  'host_info.c',
  'isolation.c',
  'probes.c',
)
