sources += files(
  'client.c',
  'features.c',
  'landlock.c',
)
subdir('gvisor')
subdir('namespace')
