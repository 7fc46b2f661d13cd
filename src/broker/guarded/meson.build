sources += files(
  'copies.c',
  'folders.c',
  'guarded_writes.c',
  'landing.c',
  'placeholders.c',
  'private_files.c',
)
