sources += files(
  'identity.c',
  'init.c',
  'live_mounts.c',
  'mount_api.c',
  'mount_points.c',
  'network_namespace.c',
  'overlays.c',
  'root.c',
  'system_folders.c',
  'tripwires.c',
)
