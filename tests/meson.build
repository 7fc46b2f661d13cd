# Unit tests: one program a file. Each folder adds its own.
unit_tests = {}
foreach folder : ['guard', 'net', 'policy', 'seccomp', 'supervisor', 'util']
  subdir('unit' / folder)
endforeach

cmocka = dependency('cmocka', required: false)
if cmocka.found()
  foreach name, file : unit_tests
    program = executable(
      'unit-' + name,
      file,
      dependencies: [core, cmocka],
      include_directories: 'unit',
      build_by_default: false,
    )
    test(name, program, protocol: 'tap', env: ['CMOCKA_MESSAGE_OUTPUT=TAP'])
  endforeach
endif

subdir('tools')
subdir('fuzz')
