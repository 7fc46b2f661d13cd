sources += files(
  'identity.c',
  'live_list.c',
  'live_mounts.c',
  'live_trees.c',
  'mount_api.c',
  'mount_points.c',
  'namespace.c',
  'network_namespace.c',
  'overlays.c',
  'root.c',
  'system_folders.c',
  'tripwires.c',
)
