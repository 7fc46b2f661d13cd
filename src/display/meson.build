sources += files(
  'png.c',
  'xwd.c',
)
