// A real WebSocket in a process of its own, against a gateway that has frozen.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

const program = `
  import { Transport } from ${JSON.stringify(import.meta.resolve("../src/transport.js"))};
  const transport = new Transport(process.argv[1]);
  const close = () => {
    transport.write(new Uint8Array(Number(process.argv[2])));
    transport.close();
  };
  transport.onBytes = close;
  process.stdin.on("data", close);
`;

const cases = [
  { name: "before the upgrade", upgrades: false, unsent: 0 },
  { name: "after the upgrade", upgrades: true, unsent: 1 },
  { name: "with output that it does not read", upgrades: true, unsent: 32 << 20 },
];

for (const { name, upgrades, unsent } of cases) {
  test(`Node exits after close() though the gateway froze ${name}`, async (t) => {
    const gateway = createServer().listen(0, "127.0.0.1");
    t.after(() => gateway.close());
    await once(gateway, "listening");
    const url = `ws://127.0.0.1:${gateway.address().port}/ws`;
    const child = spawn(process.execPath, ["--input-type=module", "--eval", program, url, String(unsent)], { timeout: 30_000 });
    const exited = once(child, "exit");

    const [request, connection] = await once(gateway, "upgrade");
    t.after(() => connection.destroy());
    connection.on("error", () => {});
    if (upgrades) {
      const accept = createHash("sha1").update(`${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest("base64");
      connection.write(`HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
      connection.write(Uint8Array.of(0x82, 1, 0)); // a binary message of one byte
    }
    child.stdin.end(upgrades ? "" : "close");
    assert.deepEqual(await exited, [0, null]);
  });
}
