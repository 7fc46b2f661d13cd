# Without -Dfuzz they are only compiled, so that the linters know their flags.
fs = import('fs')
foreach file : [
  'answers.c',
  'audit.c',
  'box.c',
  'certificates.c',
  'classifier.c',
  'clues.c',
  'dns.c',
  'exchange.c',
  'executable.c',
  'executor.c',
  'git_config.c',
  'git_index.c',
  'git_refs.c',
  'hello.c',
  'host.c',
  'http.c',
  'image.c',
  'inspected.c',
  'masked_file.c',
  'mcp.c',
  'messages.c',
  'profile.c',
  'request.c',
  'registry.c',
  'screen.c',
  'secrets.c',
  'shell.c',
  'socks.c',
  'xwd.c',
]
  wrap = file == 'answers.c' ? ['-Wl,--wrap=confined_run'] : []
  build_target(
    'fuzz-' + fs.stem(file),
    file,
    target_type: get_option('fuzz') ? 'executable' : 'static_library',
    dependencies: core,
    link_args: get_option('fuzz') ? ['-fsanitize=fuzzer', wrap] : [],
    build_by_default: false,
  )
endforeach
