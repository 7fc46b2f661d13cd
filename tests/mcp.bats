#!/usr/bin/env bats
# sbx mcp, driven by the official SDK's client. tests/mcp/client.js has the scripts' helpers.

load lib/common
load lib/accounts
load lib/acl

setup_file() {
    SBX_MCP_SDK=${SBX_MCP_SDK:-$("$SOURCE/scripts/npm-package" mcp-sdk --find || true)}
    export SBX_MCP_SDK
}

setup() {
    [[ $SBX_MCP_SDK ]] || skip "needs the MCP SDK, which scripts/npm-package installs"
    common_setup
    export OUTSIDE WORK
}

drive() { node "$SOURCE/tests/mcp/client.js" "$@" 3>&-; }

@test "run gives status and bounded output, and takes input, a folder and a shorter time" {
    mkdir -- -sub
    drive sbx mcp --time 1m <<'JS'
const { tools } = await client.listTools();
same(tools.map((tool) => tool.name).join(" "), "run read_file write_file list_files start_process " +
    "read_process write_process stop_process list_processes diff snapshot rollback fork undo policy");
same(tools.filter((tool) => tool.annotations.readOnlyHint).map((tool) => tool.name).join(" "),
    "read_file list_files read_process list_processes diff policy");
await client.ping();

let r = await call("run", { command: "pwd; cat; echo 'sbx: forged' >&2; exit 3", cwd: "-sub", stdin: "é\n" });
same([r.exit, r.stdout, r.stderr, r.messages], [3, `${process.env.WORK}/-sub\né\n`, "sbx: forged\n", []]);
same((await call("run", { command: "touch ran", cwd: "missing" })).exit, 2);
assert.ok(!fs.existsSync("ran"));
same((await call("run", { command: "kill -9 $$" })).signal, 9);
same((await call("run", { command: "printf 'a\\377\\0b'" })).stdout, "a\\xff\\x00b");

r = await call("run", { command: "seq 1000000", max_output_bytes: 100 });
assert.match(r.stdout, /^1\n2\n[^]*\[\.\.\. 6888796 bytes omitted \.\.\.\][^]*\n1000000\n$/);
same(r.omitted_bytes, 6888796);
r = await call("run", { command: "yes € | head -n 999 | tr -d '\\n'", max_output_bytes: 100 });
assert.match(r.stdout, /^€+\n\[.*\]\n€+$/);

r = await refused(/time limit 1s reached .raise with timeout_seconds/, "run", { command: "echo begun; sleep 20", timeout_seconds: 1 });
same([r.stopped, r.stdout], ["time", "begun\n"]);
await refused(/over the user's limit of 1m/, "run", { command: "true", timeout_seconds: 61 });
await refused(/no argument `allow`/, "run", { command: "true", allow: "*" });
await refused(/`command` is missing/, "run");
await refused(/no NUL/, "run", { command: "a\0b" });
await refused(/from 1 to 86400/, "run", { command: "true", timeout_seconds: 0 });
await assert.rejects(client.callTool({ name: "apply" }), { code: -32602 });
JS
}

@test "the official client, pinned to each version, runs a command with variables, hears of progress and gets a picture" {
    export SBX_MCP_CLIENT=${SBX_MCP_CLIENT:-$("$SOURCE/scripts/npm-package" mcp-client --find)}
    [[ $SBX_MCP_CLIENT ]] || skip "needs the MCP client, which scripts/npm-package installs"
    node "$SOURCE/tests/mcp/versions.js" 3>&-
}

@test "the user's limits, on-deny and log hold for every call" {
    needs --explain
    drive sbx mcp --time 1s --explain --on-deny fail <<'JS'
await refused(/time limit 1s reached .raise with --time/, "run", { command: "sleep 20" });
const r = await refused(/on-deny/, "run", { command: `ls ${process.env.OUTSIDE}; true` });
same([r.exit, r.denials[0].fix], [0, `--read ${process.env.OUTSIDE}`]);
JS
    has "$(sbx audit show --all -b mcp)" "sleep 20"
}

@test "when sbx has too much to say, no message begins in the middle of a line" {
    needs --explain
    mkdir "$OUTSIDE/$(printf 'd%.0s' {1..200})"
    (cd "$OUTSIDE"/d* && touch {1..40})
    FOLDER=$(echo "$OUTSIDE"/d*) drive sbx mcp --explain <<'JS'
const { messages } = await call("run", { command: `cat ${process.env.FOLDER}/{1..40}` });
same(messages.filter((line) => !line.startsWith("denied read ")).map((line) => line.replace(/\d+/, "N")),
    ["[... N bytes omitted ...]"]);
assert.match(messages.at(-1), /\/40\)$/);
JS
}

@test "a command that has a megabyte of files held still gets its status" {
    drive sbx mcp <<'JS'
const folder = `${"d".repeat(250)}/`.repeat(12);
const r = await call("run", { command:
    `mkdir -p ${folder} && git init -q && git init -q --template= ${folder} && git update-index --add --cacheinfo 160000,${"1".repeat(40)},${folder.slice(0, -1)} &&
     cd ${folder}.git && mkdir hooks && touch hooks/{1..400} && chmod +x hooks/*; exit 3` });
same([r.exit, r.held.length, r.omitted_entries], [3, 100, 300]);
JS
}

@test "a log that is lost after the command has run makes the call an error" {
    drive sbx mcp --audit "$OUTSIDE/log" <<'JS'
const first = await call("start_process", { command: "echo begun; read; touch ran" });
await readUntil(/begun/, first);
host('rm "$OUTSIDE/log"; mkdir "$OUTSIDE/log"');
await refused(/cannot write the log/, "write_process", { process: first.process, input: "\n", until_exit: true, wait_ms: 30000 });
assert.ok(fs.existsSync("ran"));
JS
}

@test "the file tools carry any bytes under any name" {
    drive sbx mcp <<'JS'
for (const path of ["-", "--reset", "new/a b/$(touch ran)\n'", "~/note", "/tmp/note"]) {
    await call("write_file", { path, content: "één" });
    same((await call("write_file", { path, content: "!", append: true })).bytes_written, 1);
    same(await call("read_file", { path }), { content: "één!", encoding: "utf-8", size: 6, next_offset: null });
}
same(fs.readFileSync("-", "utf8"), "één!");
assert.ok(!fs.existsSync("ran") && !fs.existsSync(`${process.env.HOME}/note`));

const bytes = Buffer.from(Array.from({ length: 900000 }, (_, i) => i % 251));
await call("write_file", { path: "bytes", content: bytes.toString("base64"), encoding: "base64" });
same(fs.readFileSync("bytes"), bytes);
let r = await call("read_file", { path: "bytes", offset: 7, max_bytes: 1000000 });
same([r.encoding, Buffer.from(r.content, "base64")], ["base64", bytes.subarray(7)]);
await refused(/not valid base64/, "write_file", { path: "bytes", content: "*", encoding: "base64" });

fs.writeFileSync("euros", "€€");
r = await call("read_file", { path: "euros", max_bytes: 4 });
same([r.content, r.next_offset], ["€", 3]);

host("mkdir -p tree/.git/x tree/d/e && echo 1 >tree/d/f && ln -s / tree/l && mkfifo tree/p");
same(await call("list_files", { path: "tree", depth: 2 }), { complete: true, entries: [
    { path: ".git", type: "folder" }, { path: "d", type: "folder" }, { path: "d/e", type: "folder" },
    { path: "d/f", type: "file", size: 2 }, { path: "l", type: "link" }, { path: "p", type: "other" }] });
host("cd tree/d/e && seq 1100 | xargs touch");
r = await call("list_files", { path: "tree", depth: 3 });
same([r.complete, r.entries.length, r.entries.at(-1).path], [false, 1000, "p"]);
const fifo = process.env.SBX_TEST_ISOLATION == "gvisor" ? /not permitted/ : /not a regular file/;
await refused(fifo, "read_file", { path: "tree/p" });
await refused(/No such file/, "read_file", { path: "missing" });
await refused(/No such file/, "list_files", { path: "missing" });
JS
}

@test "a write that meets a limit leaves the old file whole, and one that fits keeps its mode and link" {
    echo precious >file
    chmod 750 file
    ln -s file link
    drive sbx mcp --file-size 1K <<'JS'
const result = await client.callTool({ name: "write_file", arguments: { path: "link", content: "x".repeat(5000) } });
same(result.isError, true);
same(host("cat file; ls -A"), "precious\nfile\nlink\n");
await call("write_file", { path: "link", content: "new" });
same(host("cat file; stat -c %a file; readlink link"), "new750\nfile\n");
JS
}

@test "the file tools need no program in the box" {
    local script='await call("write_file", { path: "/tmp/d/file", content: "one" });
await call("write_file", { path: "/tmp/d/file", content: "two" });
same((await call("read_file", { path: "/tmp/d/file" })).content, "two");
same((await call("list_files", { path: "/tmp/d" })).entries, [{ path: "file", type: "file", size: 3 }]);
await refused(/not found in the image|--exec/, "run", { command: "true" });'
    mkdir -p "$OUTSIDE"/{etc,usr/bin}
    needs --rootfs "$OUTSIDE"
    drive sbx mcp -b empty --rootfs "$OUTSIDE" <<<"$script"
    under_gvisor || (($(landlock_version) < 2)) || drive sbx mcp --exec /usr/bin/true <<<"$script"
}

@test "what write_file writes is checked and can be undone" {
    needs --checked
    echo old | tee file >.envrc
    drive sbx mcp --checked <<'JS'
await call("write_file", { path: "file", content: "new\n" });
await call("write_file", { path: "file", content: "more\n", append: true });
await call("write_file", { path: "d/made", content: "" });
const { steps } = await call("undo", { list: true });
for (const left of [".envrc\nfile\nnew\nmore\n", ".envrc\nfile\nnew\n", ".envrc\nfile\nold\n"]) {
    await call("undo", { step: steps.shift().id });
    same(host("ls -A; cat file"), left);
}
assert.match((await call("write_file", { path: ".envrc", content: "x", append: true })).messages[0], /^held .envrc/);
same(host("cat .envrc"), "old\n");
JS
}

# bats test_tags=containment
@test "write_file keeps a file's mode, group and ACL, with checked writes or direct ones" {
    local before choice
    mkdir inherits
    touch plain shared inherits/plain
    chmod 751 plain
    ((EUID)) || chgrp 4243 plain shared
    set_acl access shared
    set_acl default inherits
    before=$(rights plain shared inherits/plain)
    for choice in auto direct; do
        [[ $choice == auto ]] || use_direct_writes
        CONTENT=$choice drive sbx mcp -b $choice <<'JS'
for (const path of ["plain", "shared", "inherits/plain"]) await call("write_file", { path, content: process.env.CONTENT });
JS
        same "$(cat plain shared inherits/plain)" $choice$choice$choice
        same "$(rights plain shared inherits/plain)" "$before"
    done
}

@test "the file tools take odd paths, and say what is wrong with the others" {
    mkdir -p locked tree/closed
    echo old | tee locked/file tree/$'\xff' >tree/z
    ln -s target dangling
    ln -s tree link
    chmod 555 locked
    chmod 0 tree/closed
    drive sbx mcp <<'JS'
const write = (path) => ["write_file", { path, content: "new" }];
for (const path of ["", "~", "tree/"]) await refused(/not a regular file/, ...write(path));
await refused(/not a regular file/, "read_file", { path: "" });
await refused(/Is a directory/, ...write("folder/"));
await refused(/Not a directory/, "list_files", { path: "tree/z" });
await refused(/No such file/, "read_file", { path: "dangling" });
await refused(/Permission denied/, ...write("locked/other"));
for (const path of ["dangling", "locked/file"]) await call(...write(path));
same(host("cat target locked/file; ls -A"), "newnewdangling\nlink\nlocked\ntarget\ntree\n");

same(await call("read_file", { path: "target", offset: 2 ** 52 }), { content: "", encoding: "utf-8", size: 3, next_offset: null });
const r = await call("read_file", { path: "/proc/self/status", offset: 1, max_bytes: 4 });
same([r.content, r.next_offset], ["ame:", 5]);
same(await call("list_files", { path: "link/", depth: 2 }), { complete: false, entries: [
    { path: "closed", type: "folder" }, { path: "z", type: "file", size: 4 }, { path: "\\xff", type: "file", size: 4 }] });
same((await call("list_files", { path: "tree" })).complete, true);
JS
    chmod 755 locked tree/closed
}

@test "on a full disk write_file leaves the old file whole" {
    not_under_landlock "tmp is polled there, so no write fails"
    drive sbx mcp --tmp 1M <<'JS'
const path = "/dev/shm/file";
await call("start_process", { command: "sleep 20", wait_ms: 0 });
await call("write_file", { path, content: "old" });
await refused(/No space left/, "write_file", { path, content: "x".repeat(1500000) });
same((await call("run", { command: "cd /dev/shm; cat file; ls -A" })).stdout, "oldfile\n");
JS
}

# bats test_tags=containment
@test "the file tools reach only what the policy grants" {
    echo secret | tee .env >"$OUTSIDE/file"
    echo guarded >.envrc
    ln -s "$OUTSIDE" link
    drive sbx mcp --hide .env <<'JS'
for (const path of [".env", "link/file", `${process.env.OUTSIDE}/file`])
    await refused(/No such file|Permission denied/, "read_file", { path });
await refused(/No such file/, "list_files", { path: "link" });
const guarded = { path: ".envrc", content: "planted" };
if (process.env.SBX_TEST_ISOLATION == "gvisor") await refused(/Read-only/, "write_file", guarded);
else assert.match((await call("write_file", guarded)).messages[0], /^held .envrc/);
await client.callTool({ name: "write_file", arguments: { path: "link/file", content: "planted" } });
same(host("cat .envrc link/file"), "guarded\nsecret\n");
assert.match((await call("write_file", { path: ".mcp.json", content: "{}" })).messages[0], /^held .mcp.json/);
JS
    drive sbx mcp --write "$OUTSIDE" --unguard .envrc <<'JS'
for (const path of [".env", "link/file"]) same((await call("read_file", { path })).content, "secret\n");
for (const path of [".envrc", "link/file"]) await call("write_file", { path, content: "x" });
same(host("cat .envrc link/file"), "xx");
JS
}

@test "a denial comes with its cure, and the policy is the one that the server started with" {
    start python3 -m http.server -b 127.0.0.1 -d "$OUTSIDE" 0 &>/dev/null
    listening() { PORT=$(ss -Hltnp | sed -n "s/.*127.0.0.1:\([0-9]*\) .*pid=$PID,.*/\1/p") && [[ $PORT ]]; }
    eventually listening
    export PORT GET="curl -sf --noproxy '' 127.0.0.1:$PORT/file"
    echo page >"$OUTSIDE/file"
    touch "$OUTSIDE/p.ini"
    drive sbx mcp -p "$OUTSIDE/p.ini" <<'JS'
const { GET, PORT, OUTSIDE } = process.env;
fs.writeFileSync(`${OUTSIDE}/p.ini`, `[network]\nallow = 127.0.0.1:${PORT}\n`);
const r = await call("run", { command: GET });
same([r.stdout, r.denials[0].fix], ["", `--allow 127.0.0.1:${PORT}`]);
same((await call("policy")).policy.allow, []);

// Nor does it take on what another step has given the live box.
host(`sbx -b mcp -a 127.0.0.1:${PORT} -c 'sleep 20 &'`);
same((await call("run", { command: GET })).stdout, "");
host(`sbx box stop mcp; sbx -b mcp -r ${OUTSIDE} -c 'sleep 20 &'`);
await refused(/box mcp is live with `read/, "read_file", { path: `${OUTSIDE}/file` });
host("sbx box stop mcp");
JS
    drive sbx mcp -p "$OUTSIDE/p.ini" <<'JS'
same((await call("run", { command: process.env.GET })).stdout, "page\n");
const r = await call("policy");
same([r.box, r.staged, r.policy.allow], ["mcp", false, [`127.0.0.1:${process.env.PORT}`]]);
await refused(/not staged/, "snapshot", { label: "a" });
JS
}

@test "background processes take input, serve other calls and stop whole" {
    drive sbx mcp <<'JS'
let r = await call("start_process", { command: "echo ready >&2; tr a-z A-Z" });
await readUntil(/^ready\n$/, r);
r = await call("write_process", { process: 1, input: "abc", end_input: true, until_exit: true, wait_ms: 20000 });
same([r.output, r.running, r.exit], ["ABC", false, 0]);
await refused(/has ended/, "write_process", { process: 1, input: "more" });
await refused(/no process 9/, "read_process", { process: 9 });

const command = "setsid sleep 20 & socat -d -d TCP-LISTEN:8000,bind=127.0.0.1,fork 'SYSTEM:echo served' & wait";
await readUntil(/listening/, await call("start_process", { command }));
same((await call("run", { command: "socat -u TCP:127.0.0.1:8000 -" })).stdout, "served\n");
same((await call("list_processes")).processes.map((p) => [p.process, p.running]), [[1, false], [2, true]]);
r = await call("stop_process", { process: 2 });
same([r.running, r.signal], [false, 15]);
await eventually(async () => (await call("run", { command: "pgrep 'sleep|socat'" })).exit == 1);

await readUntil(/deaf/, await call("start_process", { command: "trap '' TERM; echo deaf; sleep 20" }));
same((await call("stop_process", { process: 3 })).signal, 9);
JS
}

@test "a process on a terminal has its size, prompts and Ctrl-C" {
    drive sbx mcp <<'JS'
const type = (input) => call("write_process", { process: 1, input });
const command = "stty size; PS1='ready> ' exec bash --norc";
await readUntil(/^30 90\r\nready> $/, await call("start_process", { command, terminal: true, columns: 90, rows: 30 }));
await readUntil(/\n42\r\n/, await type("sh -c 'echo $((6 * 7)); exec sleep 20'\n"));
await readUntil(/ready> $/, await type("\x03"));
await readUntil(/status 130/, await type("echo status $?\n"));
same((await call("stop_process", { process: 1 })).running, false);
await refused(/need `terminal`/, "start_process", { command: "true", rows: 5 });
JS
}

@test "the end of a terminal's input is Ctrl-D" {
    not_under_gvisor "a read of a terminal never returns 0 in Debian 12's gVisor"
    drive sbx mcp <<'JS'
await call("start_process", { command: "wc -l", terminal: true, wait_ms: 0 });
const r = await call("write_process", { process: 1, input: "a\nb\n", end_input: true, until_exit: true, wait_ms: 20000 });
same([r.output, r.exit], ["a\r\nb\r\n2\r\n", 0]);
JS
}

@test "a question of --ask goes to the person, never to the model's terminal" {
    drive sbx mcp --ask <<'JS'
const command = "curl -s http://example.test; echo over";
await call("start_process", { command, terminal: true, wait_ms: 0 });
let id;
await eventually(() => (id = JSON.parse(host("sbx audit pending --json")).pending[0]?.id));
const asked = await call("read_process", { process: 1 });
same(asked.output, "");
assert.match(asked.messages[0], /^example.test:80 waits for your answer/);
host(`sbx audit reject ${id}`);
await readUntil(/over/, asked);
JS
}

@test "a model stages, snapshots, forks and rolls back, in its own boxes only, and the person applies" {
    needs --stage
    echo old >file
    sbx -b theirs --stage touch private
    sbx -b default.taken --stage touch private
    drive sbx mcp --stage <<'JS'
const read = async (box) => (await call("read_file", { path: "file", box })).content;
same((await call("diff")).diff, "");
await call("write_file", { path: "file", content: "one\n" });
assert.match((await call("diff", { paths: ["file"] })).diff, /^-old\n\+one$/m);
assert.match((await call("diff", { stat: true })).diff, /file/);
await call("snapshot", { label: "first" });
const { box } = await call("fork", { name: "try" });
await call("write_file", { path: "file", content: "forked\n", box });
await call("write_file", { path: "file", content: "two\n" });
await call("start_process", { command: "echo up; sleep 20" });
await call("rollback", { label: "first" });
await eventually(async () => !(await call("list_processes")).processes[0].running);
same([await read(), await read(box), host("cat file")], ["one\n", "forked\n", "old\n"]);
same((await call("policy", { box })).forks, ["default.try"]);

await refused(/already/, "fork", { name: "taken" });
for (const other of ["theirs", "default.taken", "../theirs", "--help"])
    await refused(/not a box that you can use/, "list_files", { box: other });
await refused(/cannot name/, "fork", { name: "../x" });
await refused(/cannot name/, "snapshot", { label: "--force" });
await refused(/it has first/, "rollback", { label: "other" });
await refused(/outside the workspace/, "diff", { paths: ["../.."] });
JS
    sbx box apply default.try
    same "$(cat file)" forked
}

@test "a staged box stays staged once it is removed, and its diff shows no hidden or masked file" {
    needs --stage
    echo TOKEN=secret >.env
    sbx -b work --stage --unmask .env -c 'echo TOKEN=other >.env; touch seen'
    drive sbx mcp -b work --unmask .env <<'JS'
assert.match((await call("diff")).diff, /-TOKEN=secret/);
JS
    drive sbx mcp -b work <<'JS'
assert.doesNotMatch((await call("diff")).diff, /secret/);
JS
    drive sbx mcp -b work --mask .env <<'JS'
assert.doesNotMatch((await call("diff")).diff, /secret/);
JS
    drive sbx mcp -b work --hide .env <<'JS'
const r = await call("diff");
assert.match(r.diff, /seen/);
assert.doesNotMatch(r.diff, /TOKEN/);
assert.match(r.messages[0], /hidden files are left out: 1/);
host("sbx box rm --force work");
await call("write_file", { path: "new", content: "" });
assert.ok(!fs.existsSync("new"));
JS
}

@test "diff shows no hidden or masked file that only the box has" {
    needs --stage
    sbx -b work --stage -c 'mkdir keys sub; echo A=secret | tee .env keys/one sub/a.pem; echo open >sub/public.pem'
    drive sbx mcp -b work --mask '.env*' --hide keys --hide '**/*.pem' --unhide sub/public.pem --unhide .env <<'JS'
const r = await call("run", { command: "cat .env keys/one sub/*" });
assert.doesNotMatch(r.stdout, /secret/);
const { diff } = await call("diff");
assert.doesNotMatch(diff, /secret/);
assert.match(diff, /\+open/);
JS
}

@test "calls run at once, up to a bound, and a cancelled one ends whole" {
    drive sbx mcp <<'JS'
const meet = (mine, other) => call("run", { command: `touch ${mine}; until [ -e ${other} ]; do sleep .02; done` });
await Promise.all([meet("a", "b"), meet("b", "a")]);

const sleeps = async () => (await call("run", { command: "pgrep -c sleep" })).stdout;
let abort = new AbortController();
const doomed = assert.rejects(call("run", { command: "setsid sleep 20 & sleep 20; :" }, { signal: abort.signal }));
await eventually(async () => (await sleeps()) == "2\n");
abort.abort();
await doomed;
await eventually(async () => (await sleeps()) == "0\n");

const aborts = Array.from({ length: 32 }, () => new AbortController());
const held = aborts.map(({ signal }) => assert.rejects(call("run", { command: "sleep 20" }, { signal })));
await refused(/32 calls are running/, "list_processes");
await client.ping();
aborts.forEach((each) => each.abort());
await Promise.all(held);
await eventually(async () => !(await client.callTool({ name: "list_processes" })).isError);
JS
}

@test "a fork or a process beyond the most is refused" {
    needs --stage
    drive sbx mcp --stage <<'JS'
await call("run", { command: "true" });
for (let i = 0; i < 16; i++) await call("fork", { name: `f${i}` });
await refused(/16 forks are the most/, "fork", { name: "over" });
for (let i = 0; i < 32; i++) await call("start_process", { command: "echo up; sleep 20", wait_ms: 0 });
await refused(/32 processes are running/, "start_process", { command: "true" });
JS
}

@test "another server runs under its manifest, and gets nothing else" {
    mkdir "$HOME/notes"
    echo mine | tee "$HOME/notes/a" "$HOME/diary" >source.c
    cp "$SOURCE/tests/mcp/notes-server.js" "$OUTSIDE"
    cat >"$SCRATCH/notes.ini" <<INI
[files]
read = $OUTSIDE
read = $SBX_MCP_SDK
write = ~/notes
[env]
pass = NOTES_TOKEN
INI
    export NOTES_TOKEN=granted OTHER_TOKEN=private
    local server=(node "$OUTSIDE/notes-server.js" "$SBX_MCP_SDK")
    drive "${server[@]}" <<'JS'
for (const name of [`${process.env.HOME}/diary`, `${process.env.WORK}/source.c`])
    same((await call("read", { name })).text, "mine\n");
same((await call("variable", { name: "OTHER_TOKEN" })).text, "private");
JS
    drive setsid -w sbx -p mcp-server -p "$SCRATCH/notes.ini" "${server[@]}" <<'JS'
const { HOME, WORK } = process.env;
same((await call("read", { name: `${HOME}/notes/a` })).text, "mine\n");
await call("write", { name: `${HOME}/notes/b` });
same((await call("variable", { name: "NOTES_TOKEN" })).text, "granted");
same((await call("variable", { name: "OTHER_TOKEN" })).text, "");
for (const name of [`${HOME}/diary`, `${WORK}/source.c`]) await refused(/ENOENT/, "read", { name });
JS
    same "$(cat "$HOME/notes/b")" noted
}

@test "a call gets the host's dependency caches, in a box that is live too" {
    mkdir -p ~/.cargo/registry/src
    echo crate >~/.cargo/registry/src/a.rs
    drive sbx mcp <<'JS'
await call("start_process", { command: "sleep 20" });
same((await call("run", { command: "cat ~/.cargo/registry/src/a.rs" })).stdout, "crate\n");
JS
}

@test "a created box gives its options to the server and its forks, and a model can name no other" {
    needs --stage
    echo private >"$OUTSIDE/file"
    sbx box create wide -r "$OUTSIDE"
    sbx box create own --stage -e A=recorded
    drive sbx mcp -b own <<'JS'
const { execSync } = await import("node:child_process");
const command = `echo $A; cat ${process.env.OUTSIDE}/file`;
same((await call("run", { command })).stdout, "recorded\n");
await refused(/not a box that you can use/, "run", { command, box: "wide" });
const { box } = await call("fork", { name: "try" });
same((await call("run", { command, box })).stdout, "recorded\n");
execSync(`sbx box rm ${box} && sbx box create ${box} -r "$OUTSIDE"`);
await refused(/has been created since/, "run", { command, box });
JS
    same "$(sbx -b wide cat "$OUTSIDE/file")" private
}

@test "diff, snapshot, rollback and fork work on a box with an image and no stage" {
    not_under_landlock "an image takes a mount"
    accounts_tree "$OUTSIDE/tree"
    drive sbx mcp --rootfs "$OUTSIDE/tree" <<'JS'
const out = async (command, box) => (await call("run", { command, box })).stdout;
await out("echo one >/testbed/file");
assert.match((await call("diff", { paths: ["/testbed"] })).diff, /^\+one$/m);
await call("snapshot", { label: "one" });
await out("echo two >/testbed/file");
const { box } = await call("fork", { name: "try" });
await call("rollback", { label: "one" });
same([await out("cat /testbed/file"), await out("cat /testbed/file; touch made", box)], ["one\n", "two\n"]);
assert.match((await call("diff", { box })).diff, /\+two$/m);
same((await call("policy", { box })).staged, !fs.existsSync("made"));
JS
}
