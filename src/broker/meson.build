sources += files(
  'call.c',
  'listener.c',
  'lookup.c',
  'permissions.c',
  'processes.c',
  'processes_ipc.c',
  'processes_signals.c',
  'renames.c',
  'restarts.c',
  'thread.c',
  'unmapped.c',
)
subdir('guarded')
subdir('observe')
subdir('paths')
subdir('sockets')
subdir('writes')
