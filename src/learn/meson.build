sources += files(
  'grants.c',
  'trial_run.c',
)
