sources += files(
  'landlock.c',
  'private_root.c',
)
