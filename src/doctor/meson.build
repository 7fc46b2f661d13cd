sources += files(
  'cure.c',
  'host_info.c',
  'probes.c',
)
