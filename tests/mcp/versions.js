// The official client, pinned to each version in turn, against `sbx mcp` in the current folder.
// Without SBX_FULL only the newest runs, since client.js speaks the one before it.
const sdk = require("node:module").createRequire(`${process.env.SBX_MCP_CLIENT}/`);
const { Client } = sdk("@modelcontextprotocol/client");
const { StdioClientTransport } = sdk("@modelcontextprotocol/client/stdio");
const assert = require("node:assert/strict");
const fs = require("node:fs");

const same = assert.deepEqual;
const picture = Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), Buffer.alloc(1200000)]);
fs.writeFileSync("big.PNG", picture);
fs.writeFileSync("false.png", Buffer.alloc(20));

async function converse(version) {
    const pin = version >= "2026" ? { versionNegotiation: { mode: { pin: version } } }
        : { supportedProtocolVersions: [version] };
    const client = new Client({ name: "test", version: "1" }, pin);
    const call = (name, fields, options) => client.callTool({ name, arguments: fields }, options);
    client.onerror = (error) => assert.fail(error);
    await client.connect(new StdioClientTransport({ command: "sbx", args: ["mcp"], env: process.env }));
    same([client.getNegotiatedProtocolVersion(), client.getServerVersion().name], [version, "sbx"]);
    assert.match(client.getInstructions(), /sandbox/);
    same((await client.listTools()).tools[0].name, "run");

    // The command ends only once the client has heard of its progress.
    const command = `until [ -e '${process.cwd()}/${version}' ]; do sleep 0.02; done; echo "$p|$PWD|$EMPTY"`;
    const onprogress = () => fs.writeFileSync(version, "");
    let result = await call("run", { command, cwd: "/tmp", env: { p: "$a 'b'\n--", EMPTY: "" } }, { onprogress });
    same(result.structuredContent.stdout, "$a 'b'\n--|/tmp|\n");

    result = await call("read_file", { path: "big.PNG" });
    same([result.content[1].type, result.content[1].mimeType], ["image", "image/png"]);
    assert.ok(result.content[1].data === picture.toString("base64") && result.content[0].text.length < 100);
    assert.ok(result.structuredContent.content === picture.subarray(0, 50000).toString("base64"));

    if (version >= "2026") {
        same((await call("run", { command: "echo ${p-unset}" })).structuredContent.stdout, "unset\n");
        for (const env of [{ "A=B": "" }, { "-n": "" }, { "": "" }, { A: 1 }, { A: "\0" }, ["A=B"]])
            assert.match((await call("run", { command: "true", env })).content[0].text, /`env` must be/);
        for (const fields of [{ path: "false.png" }, { path: "big.PNG", encoding: "base64" }])
            same((await call("read_file", fields)).content.length, 1);
    }
    await client.close();
}

(async () => {
    const older = process.env.SBX_FULL ? ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"] : [];
    for (const version of ["2026-07-28", ...older])
        await converse(version);
})().catch((error) => {
    console.error(error);
    process.exit(1);
});
