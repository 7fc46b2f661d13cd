sources += files(
  'background.c',
  'client.c',
  'daemon.c',
  'daemon_copies.c',
  'daemon_grants.c',
  'daemon_paths.c',
  'daemon_processes.c',
  'daemon_requests.c',
  'daemon_stage.c',
  'protocol.c',
  'screenshot.c',
  'session_watch.c',
)
