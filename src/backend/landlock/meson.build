sources += files(
  'keeper.c',
  'landlock.c',
  'private_root.c',
)
