# Under `isolation = landlock` the broker is unconfined. These try to make it do what mounts would not.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2034,SC2154

SBX_TEST_ISOLATION=landlock
load lib/common

@test "a descriptor whose name the step chose is no folder to start from" {
    echo kept >"$OUTSIDE/file"
    cat >named.py <<'END'
import os, sys
folder = os.getcwd() + "/.." * os.getcwd().count("/") + sys.argv[1]
start = os.open(folder, os.O_PATH) if sys.argv[2:] else os.memfd_create("/" + folder + "/x")
path = "file" if sys.argv[2:] else "../file"
for flags in os.O_RDONLY, os.O_WRONLY:
    try:
        os.open(path, flags, dir_fd=start)
        print("opened")
    except OSError as error:
        print(error.strerror)
END
    same "$(sbx -q -w "$OUTSIDE" python3 named.py "$OUTSIDE" real)" $'opened\nopened'
    same "$(sbx -q python3 named.py "$OUTSIDE")" $'Not a directory\nNot a directory'
}

@test "a hidden file that the host moves and removes is not read through a bare descriptor" {
    mkdir keys
    echo shown | tee bare >opened
    cat >removed.py <<'END'
import os, time
fds = os.open("opened", os.O_RDONLY), os.open("bare", os.O_PATH)
open("up", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
for fd in fds:
    try:
        print(open(f"/proc/self/fd/{fd}").read(), end="")
    except OSError as error:
        print(error.strerror)
END
    start sbx -q --hide keys sh -c 'python3 removed.py >seen'
    eventually test -e up
    mv bare keys/key
    echo secret >keys/key
    mv keys keys.old
    rm -r keys.old opened
    touch go
    wait "$PID"
    same "$(<seen)" $'shown\nPermission denied'
}

@test "links that wind about in a deep folder cost the broker only so much" {
    cat >wind.py <<'END'
import os
for _ in range(12):
    os.mkdir("d" * 250)
    os.chdir("d" * 250)
os.mkdir("a")
for i in range(1, 40):
    os.symlink("a/../" * 800 + (str(i - 1) if i > 1 else "a"), str(i))
for name in "1", "39":
    try:
        print(os.stat(name) == os.stat("a"))
    except OSError as error:
        print(error.strerror)
END
    same "$(sbx -q python3 wind.py)" $'True\nFile name too long'
}

@test "the kernel gives nothing of a hidden text file that has an execute bit" {
    echo 'echo hunter2' >text
    printf '#!./text\n' >script
    chmod 777 text script
    same "$(sbx -q sh -c ./text)" hunter2
    # The kernel opens a command's interpreter unseen by the broker.
    run sbx -q --hide text ./script
    lacks "$output" hunter2
    run -126 sbx -q --hide text sh -c ./text
}
