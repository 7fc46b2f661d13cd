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
