sources += files(
  'automount.c',
  'gvisor.c',
  'gvisor_keys.c',
  'inmate.c',
  'inmate_terminal.c',
  'runsc.c',
  'streams.c',
  'warrant.c',
)
