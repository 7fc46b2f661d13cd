sources += files(
  'guest.c',
  'host.c',
  'host_stage.c',
  'host_summary.c',
  'linger.c',
  'reception.c',
  'screenshot.c',
  'visit.c',
  'wishes.c',
)
