sources += files(
  'advice.c',
  'attest.c',
  'chain.c',
  'denial.c',
  'log.c',
  'reader.c',
  'timeline.c',
  'verify.c',
)
