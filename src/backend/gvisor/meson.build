sources += files(
  'gvisor.c',
)
