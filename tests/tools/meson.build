# Programs that the bats tests and the benchmarks drive.
foreach name : ['audit-append', 'git-config-list', 'probe', 'tunnel-load']
  executable(name, name + '.c', dependencies: core)
endforeach

# Never sanitized: the tests count its memory.
executable('hog', 'hog.c', dependencies: dependency('threads'), override_options: ['b_sanitize=none'])
executable('fail-call', 'fail_call.c', dependencies: core)
shared_module('old-landlock', 'old_landlock.c', override_options: ['b_sanitize=none'])

docker_rules = executable('docker-rules', 'docker_rules.c', dependencies: core)
# With this folder first on PATH, every sbx runs beneath those rules.
custom_target('docker', output: 'docker', build_by_default: true, depends: docker_rules,
  command: ['sh', '-ec', 'mkdir -p "$0"; for name in sbx sbx-sh; do ln -sf ../docker-rules "$0/$name"; done',
            '@OUTPUT@'])
