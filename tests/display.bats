#!/usr/bin/env bats
# A private X display: its life, screenshots, and the MCP tools that use it.
# shellcheck disable=SC2016  # The step's shell expands these.

load lib/common
load lib/image

setup() {
    local program
    for program in Xvfb xdotool xterm xev socat; do
        command -v "$program" >/dev/null || skip "needs $program"
    done
    common_setup
    export PIXELS=$SOURCE/tests/tools/png_pixels.py
    # With -S it uses the descriptor that it is given. A terminal of its own needs /dev/tty, which
    # Debian 12's gVisor lacks.
    export XTERM='xterm -Sxx0 -bg #102030'
    SCREEN=/tmp/.X11-unix/Xvfb_screen0
}

# A size that no other test has, by which this one knows its server.
unique_size() { echo "$((200 + RANDOM % 800))x$((200 + RANDOM % 800))"; }

drive() {
    SBX_MCP_SDK=${SBX_MCP_SDK:-$("$SOURCE/scripts/npm-package" mcp-sdk --find)} ||
        skip "needs the MCP SDK, which scripts/npm-package installs"
    SBX_MCP_SDK=$SBX_MCP_SDK node "$SOURCE/tests/mcp/client.js" "$@" 3>&-
}

@test "a display is ready before the command, says nothing, and ends with the step" {
    local size
    size=$(unique_size)
    DISPLAY=:7 run -3 sbx -e DISPLAY --display "$size" -c 'xdotool getdisplaygeometry; exit 3'
    same "$output" "${size/x/ }"
    gone "${size}x24"
    run -1 sbx --display "$size" --display none -e DISPLAY=:0 xdotool getdisplaygeometry
}

@test "a display is its own sandbox's alone, and its server is confined" {
    sbx -b one --display 320x200 -c 'sleep 20 &' 3>&-
    run -0 sbx -b one xdotool getdisplaygeometry
    run -1 sbx -e DISPLAY=:0 xdotool getdisplaygeometry
    run -0 sbx --display 100x50 -c 'xdotool getdisplaygeometry
        grep -E "^(CapEff|NoNewPrivs|Seccomp):" "/proc/$(pgrep -x Xvfb)/status" | cut -f2'
    if under_gvisor; then # It shows no NoNewPrivs, and has no Landlock.
        same "$output" $'100 50\n0000000000000000\n2'
        return
    fi
    same "$output" $'100 50\n0000000000000000\n1\n2'
    (($(landlock_version) >= 6)) || return 0
    run -0 sbx -b one -c 'kill -0 "$(pgrep -x sleep)" && ! kill -0 "$(pgrep -x Xvfb)"'
}

@test "a bad size, a missing Xvfb, one that fails, and the host's /tmp are refused with a cause" {
    local size
    for size in 800 800x x600 0x600 800x600x24 8193x1 4294967297x1 -1x1; do
        run -125 sbx --display="$size" true
        has "$output" "such as 1280x800"
    done
    run -125 sbx --display 99x99 --hide "$(command -v Xvfb)" touch ran
    has "$output" "install the package xvfb"
    run -125 sbx -b one --display 99x99 --hide "$(command -v Xvfb)" touch ran
    has "$output" "install the package xvfb"
    run -125 sbx --display 99x99 --deny-syscall listen touch ran
    has "$output" "Xvfb ended as it began"
    run -125 sbx --display 99x99 --read /tmp touch ran
    has "$output" "the host's /tmp"
    run -125 sbx --display 99x99 --bind "$OUTSIDE -> /tmp/.X11-unix" touch ran
    has "$output" "needs a private /tmp/.X11-unix"
    [[ ! -e ran ]]
}

@test "a display works with exec, with user = root, under limits, and from an image that has Xvfb" {
    local ask=(--display 99x88 xdotool getdisplaygeometry) image=$OUTSIDE/image programs
    (($(landlock_version) >= 2)) || skip "exec needs Landlock"
    under_gvisor || same "$(sbx --exec "$(command -v xdotool)" "${ask[@]}")" "99 88"
    same "$(sbx --user root "${ask[@]}")" "99 88"
    same "$(sbx -b small -m 64M --processes 8 --file-size 1K "${ask[@]}")" "99 88"

    image_make "$image"
    run -125 sbx --rootfs "$image" "${ask[@]}"
    has "$output" "install the package xvfb in the image"
    programs=(/usr/bin/{Xvfb,xkbcomp,xdotool})
    # shellcheck disable=SC2046  # No library's path has a space.
    cp -rLn --parents -t "$image" "${programs[@]}" /usr/share/X11/xkb \
        $(ldd "${programs[@]}" | grep -oP '\s\K/\S+' | sed 's|^/lib|/usr/lib|' | sort -u) || true
    same "$(sbx --rootfs "$image" -m 1G "${ask[@]}")" "99 88"
    same "$(sbx -b own --rootfs "$image" --user root "${ask[@]}")" "99 88"
    run -125 sbx --rootfs "$image" --exec /usr/bin/xdotool "${ask[@]}"
    under_gvisor || has "$output" "both rootfs and exec"
    run -125 sbx -b held --rootfs "$image" -m 1G "${ask[@]}"
    has "$output" "--memory: a box with both display and rootfs"

    sbx -b live --rootfs "$image" --display 99x88 -c 'sleep 20 &' 3>&-
    same "$(sbx -b live xdotool getdisplaygeometry)" "99 88"
    run -125 sbx -b live --cpu 9s touch ran
    has "$output" "--cpu: a box with both display and rootfs"
    run -125 sbx -b live --exec /usr/bin/touch touch ran
    under_gvisor || has "$output" "both rootfs and exec"
    [[ ! -e ran ]]
    ! under_gvisor || return 0 # Its /proc shows no limits.
    run -0 sbx --rootfs "$image" --display 99x88 --processes 500 --file-size 1M -c '
        for p in /proc/[0-9]*; do [[ $(<$p/comm) != Xvfb ]] || cat $p/limits; done 2>/dev/null; :'
    has "$(xargs <<<"$output")" "Max file size 1048576 1048576"
    ((EUID == 0)) || has "$(xargs <<<"$output")" "Max processes 501 501"
}

@test "a box's steps share a display, which outlives a killed step and does not keep the box live" {
    local size
    size=$(unique_size)
    sbx -b one --display "$size" -c 'xdotool mousemove 12 34; sleep 20 &' 3>&-
    same "$(sbx box ls --json | jq '.boxes[0].processes')" 1
    run sbx -b one -c 'kill -KILL $PPID'
    has "$(sbx -b one xdotool getmouselocation)" "x:12 y:34"
    run -125 sbx -b one --display 99x99 true
    has "$output" "is live without \`display = 99x99\`"
    alive "${size}x24"
    sbx -b one -c 'kill "$(pgrep -x sleep)"'
    eventually gone "${size}x24"
    same "$(sbx box ls --json | jq -r '.boxes[0].state')" stopped
    run -125 sbx box screenshot one shot.png
    has "$output" "has no process, and so no display"
}

@test "a box's display ends when its daemon is killed" {
    local size name=killed-$$-$RANDOM
    size=$(unique_size)
    sbx -b "$name" --display "$size" -c 'sleep 20 &' 3>&-
    alive "${size}x24"
    kill -KILL "$(pgrep -of "^sbx-box $name")"
    eventually gone "${size}x24"
}

@test "a screenshot shows a program's window, paused too, and goes through no planted link" {
    sbx box create one --display 320x200
    sbx -b one -c "socat EXEC:'$XTERM -geometry 20x5+0+0' 'EXEC:sleep 20' &" 3>&-
    shows() { sbx box screenshot one shot.png && [[ $(python3 "$PIXELS" shot.png 50 40) == "$1" ]]; }
    eventually shows "320x200 102030"
    same "$(python3 "$PIXELS" shot.png 319 199)" "320x200 000000"

    echo precious >"$OUTSIDE/file"
    sbx -b one -c "ln -s $OUTSIDE/file link.png; ln -s $OUTSIDE folder"
    for name in link.png folder/file; do
        run -125 sbx box screenshot one "$name"
        has "$output" "a link that a step could have made"
    done
    same "$(<"$OUTSIDE/file")" precious

    sbx box pause one
    sbx box screenshot one "$OUTSIDE"
    same "$(python3 "$PIXELS" "$OUTSIDE/one.png" 50 40)" "320x200 102030"

    sbx -b plain -c 'sleep 20 &' 3>&-
    run -125 sbx box screenshot plain shot.png
    has "$output" "has no display"
}

@test "a screenshot is exact, and a screen that a step has spoilt is refused" {
    sbx -b one --display 301x200 -c "cp $SCREEN whole; sleep 20 &" 3>&-
    # Noise, and repeats of many lengths from many distances.
    python3 - <<'PY'
import random
random.seed(1)
pixels = []
while len(pixels) < 301 * 200:
    pixels += [random.randbytes(3) for _ in range(random.randrange(1, 9))]
    start = max(0, len(pixels) - random.randrange(1, 2 << random.randrange(14)))
    pixels += pixels[start:start + random.randrange(100)]
del pixels[301 * 200:]
header = open("whole", "rb").read()[:-4 * len(pixels)]
open("whole", "wb").write(header + b"".join(pixel[::-1] + b"\0" for pixel in pixels))
open("expected", "wb").write(b"".join(pixels))
PY
    sbx -b one -c "rm $SCREEN; cp whole $SCREEN"
    sbx box screenshot one shot.png
    python3 "$PIXELS" shot.png | cmp - expected

    for spoil in "head -c -1 whole >" "head -c 999 /dev/zero >" mkfifo "ln -s $WORK/whole" :; do
        sbx -b one -c "rm -f $SCREEN; $spoil $SCREEN"
        run -125 sbx box screenshot one spoilt.png
        has "$output" "cannot read the screen of box one"
    done
    [[ ! -e spoilt.png ]]
}

@test "only a confined child reads the screen, and only a screenshot needs zlib" {
    sbx -b one --display 99x88 -c 'sleep 20 &' 3>&-
    strace -fy -o "$SCRATCH/trace" -e trace=read,prctl sbx box screenshot one shot.png
    same "$(awk '/PR_SET_SECCOMP/ { confined[$1] = 1 }
        /read\(.*Xvfb_screen0/ { print confined[$1] + 0 }' "$SCRATCH/trace" | uniq)" 1

    mkdir "$OUTSIDE/lib"
    touch "$OUTSIDE/lib/libz.so.1"
    LD_LIBRARY_PATH=$OUTSIDE/lib run -125 sbx box screenshot one none.png
    has "$output" "install zlib1g"
    LD_LIBRARY_PATH=$OUTSIDE/lib sbx -b one true
}

@test "over MCP a click, text and keys reach real programs, and a screenshot is an image" {
    drive sbx mcp --display 400x300 <<'JS'
const { tools } = await client.listTools();
same(tools.slice(-3).map((tool) => tool.name), ["screenshot", "click", "type"]);
async function pixel(x, y) {
    const { content, structuredContent } = await client.callTool({ name: "screenshot" });
    same([structuredContent.width, structuredContent.height, content[1].mimeType], [400, 300, "image/png"]);
    fs.writeFileSync("shot.png", Buffer.from(content[1].data, "base64"));
    return host(`python3 "$PIXELS" shot.png ${x} ${y}`);
}
same(await pixel(50, 40), "400x300 000000\n");

const events = await call("start_process", { command: "xev -geometry 100x100+250+150 -event button", wait_ms: 0 });
await call("start_process", { command: `LC_ALL=C.UTF-8 socat EXEC:'${process.env.XTERM} -geometry 30x5+0+0' 'SYSTEM:read id; cat >typed'`, wait_ms: 0 });
await eventually(async () => fs.existsSync("typed") && await pixel(50, 40) == "400x300 102030\n");
await eventually(async () => await pixel(340, 240) == "400x300 ffffff\n");

await call("click", { x: 300, y: 200, button: "right" });
await readUntil(/ButtonPress[^]*root:\(300,200\)[^]*button 3/, events);
await call("click", { x: 20, y: 20 });
const wide = "üßÉΩμ€😀" + String.fromCodePoint(...Array.from({ length: 83 }, (_, n) => 0x4e00 + n));
await call("type", { text: `-n $(A) 'b' ${wide}x`, keys: ["BackSpace", "Return", "ctrl+d"] });
await eventually(() => fs.readFileSync("typed", "utf8").endsWith("\x04"));
same(fs.readFileSync("typed", "utf8").replace("\b", "\x7f"), `-n $(A) 'b' ${wide}x\x7f\r\x04`);
await refused(/at most 90 different/, "type", { text: `${wide}ж` });

await refused(/off the display, which is 400x300/, "click", { x: 400, y: 0 });
await refused(/give `text`, `keys` or both/, "type");
await refused(/is no key/, "type", { keys: ["--window"] });
await refused(/cannot press Nonesuch/, "type", { keys: ["Nonesuch"] });
JS
}

@test "MCP names a missing xdotool, and fits a busy screen into its answer" {
    drive sbx mcp --display 800x600 --hide "$(command -v xdotool)" <<'JS'
await refused(/install the package xdotool/, "click", { x: 0, y: 0 });
await call("run", { command: "head -c 1900000 /dev/urandom | dd of=/tmp/.X11-unix/Xvfb_screen0 " +
    "bs=4096 seek=1 conv=notrunc; sleep 20 &" });
assert.match((await call("screenshot")).messages[0], /bits of each colour, to fit in 1024 KiB/);
JS
}

@test "with no display, MCP has none of its tools" {
    drive sbx mcp <<'JS'
for (const name of ["screenshot", "click", "type"])
    await assert.rejects(client.callTool({ name }), { code: -32602 });
JS
}
