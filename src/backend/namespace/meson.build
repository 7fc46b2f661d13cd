sources += files(
  'identity.c',
  'init.c',
  'late.c',
  'live_masks.c',
  'mount_api.c',
  'mount_points.c',
  'network_namespace.c',
  'overlays.c',
  'remount.c',
  'root.c',
  'system_folders.c',
  'tripwires.c',
)
