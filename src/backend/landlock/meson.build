sources += files(
  'ipc_objects.c',
  'keeper.c',
  'kept_folders.c',
  'landlock.c',
  'private_root.c',
  'scratch.c',
  'stand_ins.c',
)
