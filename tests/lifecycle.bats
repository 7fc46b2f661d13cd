# A step from its caller's side: arguments, exit codes, signals, --result.
# shellcheck disable=SC2016,SC2154

load lib/common

# Runs Python with `step(ARG..., **Popen options)`, which starts sbx and waits for its first line.
drive() {
    python3 -c 'import os, signal, subprocess, sys
def step(*args, **options):
    child = subprocess.Popen(["sbx", *args], stdout=subprocess.PIPE, text=True, **options)
    child.stdout.readline()
    return child
exec(sys.stdin.read())'
}

@test "arguments and streams pass byte for byte, and sbx adds nothing" {
    local word=$'\xff -x\n"'
    same "$(sbx printf '[%s]' "$word" '' --help)" "[$word][][--help]"
    head -c 300000 /dev/urandom >data
    sbx cat <data >copy 2>errors
    cmp copy data
    test ! -s errors
}

@test "the time that a step used is counted for its caller" {
    python3 - <<'END'
import os, subprocess
spin = "import time\nwhile time.process_time() < 0.2: pass"
step = subprocess.Popen(["sbx", "/usr/bin/python3", "-c", spin])
_, status, usage = os.wait4(step.pid, 0)
assert status == 0 and usage.ru_utime + usage.ru_stime >= 0.19, usage
END
}

@test "it leaves no orphan for a first process that may never reap it" {
    python3 - <<'END'
import ctypes, os, subprocess
assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0  # PR_SET_CHILD_SUBREAPER
for turn in range(20):
    subprocess.run(["sbx", "true"], check=True)
try:
    raise SystemExit(f"left {os.wait()}")
except ChildProcessError:
    subprocess.run(["sh", "-c", "sleep 0.1 &"], check=True)
    assert os.wait()[1] == 0
END
}

@test "a result that cannot be written does not pass for a command that never started" {
    run -1 sbx --result /dev/fd/5 touch ran 5>/dev/full
    has "$output" "No space left"
    test -e ran
    run -3 sbx --result /dev/fd/5 sh -c 'exit 3' 5>/dev/full
    sbx --result /dev/fd/5 true 5>/dev/null
}

@test "a line of shell or a variable in the command's place is told its flag" {
    run -127 sbx 'echo one | cat'
    has "$output" "command not found (to run a line of shell, put -c before it)"
    run -127 sbx WORD=one printenv WORD
    has "$output" "command not found (to set a variable, put --env before it)"
    same "$(sbx -c 'echo one | cat') $(sbx --env WORD=one printenv WORD)" "one one"
}

@test "a secret in the command's place is in neither the message nor --result" {
    run -127 sbx --result "$OUTSIDE/result" A_TOKEN=hunter2 true
    has "$output" 'A_TOKEN=***: command not found'
    lacks "$(<"$OUTSIDE/result")" hunter2
}

@test "the exit code is the command's own" {
    for code in 0 1 7 124 125 255; do
        run "-$code" sbx sh -c "exit $code"
        same "$output" ""
    done
}

@test "when a signal kills the command, sbx dies by that signal" {
    run -0 drive <<'END'
for name in "INT", "TERM", "KILL", "SEGV", "PIPE":
    print(step("sh", "-c", f"kill -{name} $$").wait(), end=" ")
END
    same "$output" "-2 -15 -9 -11 -13 "
}

@test "a command that is missing is 127, and one that cannot run is 126" {
    run -127 sbx no-such-program
    same "$output" "sbx: no-such-program: command not found"
    touch plain
    run -126 sbx ./plain
    run -126 sbx /usr
    printf '#!/no/such/shell\n' >script
    chmod +x script
    run -127 sbx ./script
    has "$output" "its interpreter /no/such/shell was not found"
}

@test "a program that exists only outside is named with a flag that works" {
    cp /bin/echo "$OUTSIDE/tool"
    run -127 sbx "$OUTSIDE/tool"
    has "$output" "exists on the host but is hidden from the step (add --read $OUTSIDE/tool)"
    same "$(sbx --read "$OUTSIDE/tool" "$OUTSIDE/tool" ran)" ran
    printf '#!%s\n' "$OUTSIDE/tool" >script
    chmod +x script
    run -127 sbx ./script
    has "$output" "(add --read $OUTSIDE/tool)"
}

@test "signals sent to sbx reach the command, once" {
    run -0 drive <<'END'
for name in "HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "WINCH", "ALRM":
    number = getattr(signal, "SIG" + name)
    child = step("python3", "-c", f"""import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [{number}]); print(flush=True)
print(bool(signal.sigtimedwait([{number}], 9)), bool(signal.sigtimedwait([{number}], 0.05)))""",
                 start_new_session=True)
    os.killpg(child.pid, number)
    print(child.stdout.read().strip(), child.wait())
END
    same "$(sort -u <<<"$output")" "True False 0"
}

@test "SIGTERM ends the step, and sbx by SIGTERM" {
    run -0 drive <<'END'
child = step("--result", "r.json", "sh", "-c", "echo; exec sleep 20")
child.terminate()
print(child.wait())
END
    same "$output" -15
    same "$(jq -c '[.exit, .signal, .stopped]' r.json)" "[null,15,null]"
}

@test "the command starts with its caller's signal state, umask and limits" {
    run -0 drive <<'END'
import resource
def odd():
    for number in signal.SIGCHLD, signal.SIGHUP, signal.SIGPIPE:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
    resource.setrlimit(resource.RLIMIT_NOFILE, (20, 500))
    os.umask(0o777)
look = ["grep", "-hE", "^(Sig(Blk|Ign)|Umask|Max open)", "/proc/self/status", "/proc/self/limits"]
outside, inside = (subprocess.check_output(c, preexec_fn=odd) for c in (look, ["sbx", *look]))
print(inside == outside or (inside, outside))
END
    same "$output" True
}

@test "sbx works with closed streams, no environment, or a current folder that is gone" {
    sbx sh -c 'test ! -e /proc/$$/fd/0 -a ! -e /proc/$$/fd/1 -a ! -e /proc/$$/fd/2' <&- >&- 2>&-
    run -7 sh -c 'sbx --result r.json sh -c "exit 7" <&- >&- 2>&-'
    same "$(jq .exit r.json)" 7
    same "$(env -i HOME=/nonexistent "$BUILD/sbx" sh -c 'touch ~/.x && echo ran')" ran
    same "$(env -i HOME=/ "$BUILD/sbx" sh -c 'touch ~/.x && echo ran')" ran
    mkdir gone
    cd gone
    rmdir ../gone
    has "$(sbx echo ran 2>&1)" $'no workspace'
    same "$(sbx -C "$WORK" pwd)" "$WORK"
}

@test "the reader of a pipe sees its end as soon as the command closes it" {
    run -0 drive <<'END'
child = step("sh", "-c", "echo; exec >&-; read line", stdin=subprocess.PIPE)
child.stdout.read()
child.communicate("line\n")
print(child.returncode)
END
    same "$output" 0
}

@test "--result describes a plain end" {
    run -3 sbx --result r.json python3 -c 'import time
data = b"x" * 30_000_000
while time.process_time() < 0.1: pass
exit(3)'
    jq -e '.version == 1 and (.id | length) == 32 and .exit == 3 and .signal == null and
        .stopped == null and .error == null and .cpu_ms >= 99 and .wall_ms >= 99 and
        .memory_peak > 30e6 and .denials == [] and .held == []' r.json
}

@test "--result is written when the command never starts" {
    run -125 sbx --result r.json -r $'missing\xff' true
    jq -e '.exit == null and (.error | test("missing.*No such file"))' r.json
    run -125 sbx --result r.json --time soon true
    jq -e '.error | test("soon")' r.json
    run -127 sbx --result r.json no-such-program
    jq -e '.exit == 127 and (.error | test("not found"))' r.json
    run -125 sbx --result no/such/r.json touch ran
    test ! -e ran
}

@test "--result goes to a descriptor that the step does not get" {
    same "$(sbx --result /dev/fd/5 sh -c 'echo forged >&5' 5>&1 2>/dev/null | jq .exit)" 2
    run -125 sbx --result /dev/fd/5 --keep-fd 6 true 5>r.json 6>&5
}

@test "a step cannot forge --result, nor turn it against another file" {
    mkdir out
    local forge='for i in 1 2; do echo forged >>out/r.json; rm -f out/r.json; mv out old; mkdir out
        done 2>/dev/null; exit 4'
    run -4 sbx --result out/r.json sh -c "$forge"
    same "$(jq .exit out/r.json)" 4
    run -4 sbx --result /dev/fd/5 sh -c "$forge" 5>out/r.json
    same "$(jq .exit out/r.json)" 4

    echo precious >"$OUTSIDE/file"
    sbx sh -c 'ln -s "$0" link.json; mkfifo fifo.json' "$OUTSIDE/file"
    sbx --result link.json true
    same "$(jq .exit link.json)" 0
    same "$(cat "$OUTSIDE/file")" precious
    run -125 sbx --result fifo.json true
    test -p fifo.json
}

@test "a refused run does not write --result through a repository's link either" {
    echo precious >"$OUTSIDE/file"
    touch .sbx.ini
    for mistake in --quiet --no-such-flag; do
        ln -sf "$OUTSIDE/file" r.json
        run -125 sbx --result r.json $mistake true
        same "$(cat "$OUTSIDE/file")" precious
        jq -e .error r.json
    done
}
