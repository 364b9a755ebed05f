// Calls the sample service of `soe dev`. Paste the lines that it prints, then run:
//
//   node hello.js [GATEWAY...]

import { connect, SoeError } from "soe-client";

const seeds = process.argv.length > 2 ? process.argv.slice(2) : ["ws://127.0.0.1:7490", "ws://127.0.0.1:7491", "ws://127.0.0.1:7492"];

try {
  const soe = await connect({ seeds, app: process.env.SOE_APP ?? "demo", key: process.env.SOE_KEY ?? "", timeout: 10_000 });
  try {
    console.log(await soe.invoke("echo", "echo", { hello: "from JavaScript" }));
  } finally {
    await soe.shutdown();
  }
} catch (error) {
  if (!(error instanceof SoeError)) throw error;
  console.error(`${error.code}: ${error.message}`);
  process.exitCode = 1;
}
