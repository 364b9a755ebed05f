// Sends endless bytes through streams to go/echo, and checks each byte that comes back. The first goes as a large call.

/** The byte at an offset of a stream. Its period is longer than any test, so a lost or repeated piece shows. */
const byteAt = (seed, offset) => Math.imul(offset + seed, 0x9e3779b1) >>> 24;

export function startStreamLoad(soe, count) {
  const load = { stopped: false, echoed: new Array(count).fill(0), failures: [] };
  const run = async (seed) => {
    let sent = 0;
    const source = new ReadableStream({
      pull(controller) {
        if (load.stopped) return controller.close();
        const chunk = new Uint8Array(1 + ((sent * 31) % 99_991)).map((_, i) => byteAt(seed, sent + i));
        sent += chunk.length;
        controller.enqueue(chunk);
      },
    });
    const check = new WritableStream({
      write(chunk) {
        const wrong = chunk.findIndex((byte, i) => byte !== byteAt(seed, load.echoed[seed] + i));
        if (wrong >= 0) throw new Error(`byte ${load.echoed[seed] + wrong} is wrong`);
        load.echoed[seed] += chunk.length;
      },
    });
    const echoed = seed === 0 ? await soe.callLarge("go", "echo-large", source, { timeout: 60_000 }) : source.pipeThrough(await soe.openStream("go", "echo"));
    await echoed.pipeTo(check);
    if (load.echoed[seed] !== sent) throw new Error(`${load.echoed[seed]} of ${sent} bytes came back`);
  };
  load.done = Promise.all(load.echoed.map((_, seed) => run(seed).catch((error) => load.failures.push(`stream ${seed}: ${error.message}`))));
  return load;
}
