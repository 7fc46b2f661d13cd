sources += files(
  'ipc_objects.c',
  'keeper.c',
  'kept_folders.c',
  'landlock.c',
  'private_root.c',
  'private_space.c',
  'scratch.c',
  'stand_ins.c',
)
