sources += files(
  'choice.c',
)
subdir('gvisor')
subdir('namespace')
