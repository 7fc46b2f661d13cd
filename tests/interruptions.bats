#!/usr/bin/env bats
# A signal fails no call that sbx holds, and the tracer that sees to it changes nothing else.
# shellcheck disable=SC2016  # the step expands its own scripts

load lib/common

setup() {
    common_setup
    [[ $(uname -m) == x86_64 ]] || skip "only x86-64 lets a tracer restart a call"
    mkfifo fifo
}

# in_each_mode EXPECTED COMMAND...: with each reason for which sbx holds everyday calls.
in_each_mode() {
    local options
    for options in --checked "--checked --box=one" --stage --explain; do
        [[ $options != --stage ]] || ! under_landlock || continue
        # shellcheck disable=SC2086  # some are two words
        same "$options: $(sbx -q -t 60 $options "${@:2}" 2>&1)" "$options: $1"
    done
    sbx -q -t 60 "${@:2}" >"$OUTSIDE/log" 2>&1
    same "redirected: $(<"$OUTSIDE/log")" "redirected: $1"
}

# Python repeats an interrupted open() itself, but none of these.
write_python_changes() {
    cat >changes.py <<'END'
import os, signal, threading, time
arrived = []
def handle(number):
    signal.signal(number, lambda *_: arrived.append(1))
def change_files():
    name = f"made-{threading.get_native_id()}"
    for round in range(100_000):
        os.mkdir(name)
        os.chmod(name, 0o700)
        os.rename(name, name + "-moved")
        os.rmdir(name + "-moved")
        if round > 100 and len(arrived) > 100:
            return print("whole")
def send(*numbers):
    parent = os.getpid()
    if os.fork() == 0:
        os.closerange(0, 3)
        for _ in range(100_000):
            if os.getppid() != parent:
                break
            for number in numbers:
                os.kill(parent, number)
                time.sleep(0.0001)
        os._exit(0)
END
}

@test "Python with a handler for SIGCHLD changes files while signals pour in" {
    write_python_changes
    in_each_mode whole python3 -c 'from changes import *
handle(signal.SIGCHLD)
send(signal.SIGCHLD)
change_files()'
}

@test "so does Perl while its children end" {
    in_each_mode whole perl -e '$SIG{CHLD} = sub { $ended++ };
        for (1 .. 100) {
            fork or exit;
            for (1 .. 3) {
                open my $file, ">", "a" or die "open: $!";
                open my $both, "+<", "fifo" or die "fifo: $!";
                chmod 0600, "a" or die "chmod: $!";
                rename "a", "b" or die "rename: $!";
                unlink "b" or die "unlink: $!";
            }
        }
        1 until wait < 0;
        print "whole" if $ended'
}

@test "shells redirect, set traps and look at files while their jobs end" {
    local shell script='for i in $(seq 60); do
        true & true &
        for j in 1 2 3; do echo "$i" >file && [ -e fifo ] && trap "" USR2 && trap - USR2 || exit; done
        (true & echo "$i" >file) || exit
    done; wait; echo whole'
    for shell in "busybox sh" dash bash; do
        # shellcheck disable=SC2086  # one is two words
        in_each_mode whole $shell -c "$script"
    done
}

@test "handlers for termination, hang-up and real-time signals fail no call either" {
    write_python_changes
    local name
    for name in SIGTERM SIGHUP SIGRTMAX; do
        sbx -t 60 python3 -uc "from changes import *
handle(signal.$name)
send(signal.$name)
change_files()
os._exit(0)" >"$OUTSIDE/log"
        same "$(<"$OUTSIDE/log")" whole
    done
}

@test "a thread that is older than the handler, and a fork that is younger, are covered" {
    write_python_changes
    sbx -t 60 python3 -uc 'from changes import *
go = threading.Event()
thread = threading.Thread(target=lambda: go.wait() and change_files())
thread.start()
handle(signal.SIGALRM)
go.set()
while thread.is_alive():
    signal.pthread_kill(thread.ident, signal.SIGALRM)
    thread.join(0.0002)
arrived.clear()
if os.fork() == 0:
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    change_files()
    signal.setitimer(signal.ITIMER_REAL, 0)
else:
    os.wait()' >"$OUTSIDE/log"
    same "$(xargs <"$OUTSIDE/log")" "whole whole"
}

@test "a call that waits outside too is still interrupted" {
    in_each_mode "4 4" perl -e 'use Time::HiRes "ualarm"; $SIG{ALRM} = sub {};
        ualarm 20_000, 20_000;
        open my $file, ">", "fifo" or print $! + 0;
        pipe my $from, my $to;
        sysread $from, my $byte, 1 or print " ", $! + 0;
        ualarm 0'
}

@test "a signal that a traced process ignores does not end its wait" {
    sbx -t 60 perl -e 'use Socket; $SIG{USR1} = sub {};
        socketpair my $near, my $far, AF_UNIX, SOCK_STREAM, 0;
        setsockopt $near, SOL_SOCKET, SO_RCVTIMEO, pack "qq", 50, 0;
        unless (fork) {
            for (1 .. 20) { kill WINCH => getppid; select undef, undef, undef, 0.002 }
            syswrite $far, "x";
            exit;
        }
        print sysread($near, my $byte, 1) // $!' >"$OUTSIDE/log"
    same "$(<"$OUTSIDE/log")" 1
}

@test "only a process whose handler could fail a call is traced, and not what it runs" {
    not_under_landlock "there a handler for SIGINT is traced too"
    # Inside, a tracer from outside has the number 0. So look from outside.
    cat >program.pl <<'END'
$SIG{$ARGV[0]} = sub {};
exec "perl", $0, "INT" if $ARGV[1];
open my $file, ">", "ready";
sleep 60;
END
    is_traced() {
        local pid
        rm -f ready
        start sbx "${@:2}" >"$OUTSIDE/log"
        eventually test -e ready
        pid=$(pgrep -f "^$1")
        awk '/^TracerPid/ { print $2 != 0 }' "/proc/$pid/status" >>"$OUTSIDE/answers"
        kill "$PID"
        wait "$PID" || true
    }
    is_traced "perl $WORK/" perl "$WORK/program.pl" CHLD
    is_traced "perl $WORK/" perl "$WORK/program.pl" INT
    is_traced "perl $WORK/" perl "$WORK/program.pl" CHLD again
    is_traced "dash -c .*$WORK" dash -c ": >ready; sleep 60; : $WORK"
    same "$(xargs <"$OUTSIDE/answers")" "1 0 0 0"
}

@test "strace starts and attaches to programs with handlers, and others stay covered" {
    write_python_changes
    sbx -t 60 python3 -uc 'from changes import *
import subprocess
handle(signal.SIGALRM)
subprocess.run(["strace", "-fo", "started", "busybox", "sh", "-c", "(cd /usr)"], check=True)
if (child := os.fork()) == 0:
    while "/etc" not in open("attached").read() if os.path.exists("attached") else True:
        os.access("/etc", os.R_OK)
        time.sleep(0.01)
    os._exit(0)
subprocess.run(["strace", "-qo", "attached", "-e", "access", "-p", str(child)], check=True)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
change_files()
signal.setitimer(signal.ITIMER_REAL, 0)' >"$OUTSIDE/log"
    same "$(<"$OUTSIDE/log")" whole
    has "$(<started)" 'chdir("/usr")'
}

@test "LeakSanitizer, which traces its own threads, reports a leak in a program with a handler" {
    cat >leak.c <<'END'
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
static void handle(int number) {}
static void *rest(void *nothing) { pause(); return nothing; }
int main(void)
{
    pthread_t thread;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle}, NULL);
    pthread_create(&thread, NULL, rest, NULL);
    for (int i = 0; i < 10; i++)
        *(char *)malloc(77) = 0;
}
END
    gcc -fsanitize=leak -o leak leak.c
    run ! sbx -t 60 --watch=write --audit "$OUTSIDE/audit" ./leak
    has "$output" "Direct leak of"
}
