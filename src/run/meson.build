sources += files(
  'alarms.c',
  'asking.c',
  'auto_checked.c',
  'courier.c',
  'descriptors.c',
  'desk.c',
  'enforcement.c',
  'explain.c',
  'keeper.c',
  'limits.c',
  'mask_notices.c',
  'record.c',
  'result.c',
  'sandbox.c',
  'seeding.c',
  'signals.c',
  'site.c',
  'step.c',
  'summary.c',
  'supervisor.c',
)

subdir('calls')
subdir('live')
