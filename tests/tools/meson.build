# Programs that the bats tests and the benchmarks drive.
foreach name : ['audit-append', 'git-config-list', 'probe', 'tunnel-load']
  executable(name, name + '.c', dependencies: core)
endforeach

# Never sanitized: the tests count its memory.
executable('hog', 'hog.c', dependencies: dependency('threads'), override_options: ['b_sanitize=none'])
executable('fail-call', 'fail_call.c', dependencies: core)
shared_module('old-landlock', 'old_landlock.c', override_options: ['b_sanitize=none'])
