sources += files(
  'excerpt.c',
  'masked_file.c',
  'secret_words.c',
  'secrets.c',
)
