unit_tests += {
  'profile-manual': files('manual.c'),
  'profile-parse': files('parse.c'),
  'profile-quantity': files('quantity.c'),
  'secret-source': files('secret_source.c'),
  'masked-file': files('masked_file.c'),
  'secrets': files('secrets.c'),
}
