sources += files(
  'background.c',
  'client.c',
  'daemon.c',
  'daemon_requests.c',
  'daemon_stage.c',
  'daemon_summary.c',
  'file_access.c',
  'join_request.c',
  'screenshot.c',
)
