sources += files(
  'copies.c',
  'inet.c',
  'names.c',
  'sockets.c',
  'unix.c',
)
