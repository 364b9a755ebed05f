// Calls its own service through the cluster until told to stop, with the client that
// SOE_MODULE names. It may use only what the first release of the client had.

const { connect, json } = await import(process.env.SOE_MODULE);

const runs = new Map(); // how often each call ran, by id
const problems = [];
let answered = 0;
let stopped = false;

const soe = await connect({
  seeds: process.env.SOE_SEEDS.split(","),
  app: "js",
  key: process.env.SOE_KEY,
  grace: 30_000,
  timeout: 60_000,
  services: {
    work: json(async (id) => {
      runs.set(id, (runs.get(id) ?? 0) + 1);
      await new Promise((resolve) => setTimeout(resolve, 5));
      return id;
    }),
    answered: json(() => answered),
    stop: json(async () => {
      stopped = true;
      await workers;
      if (soe.status.session !== session) problems.push("the session was lost");
      return problems;
    }),
  },
});
const session = soe.status.session;

async function callUntilStopped(worker, options) {
  for (let n = 0; !stopped; n++) {
    const id = `${worker}/${n}`;
    try {
      const answer = await soe.invoke("js", "work", id, options);
      if (answer !== id) problems.push(`${id} was answered with ${answer}`);
      answered++;
    } catch (error) {
      problems.push(`${id} failed: ${error.message}`);
      return;
    }
  }
}

const workers = Promise.all([0, 1, 2, 3].map((i) => callUntilStopped(i, i % 2 ? { orderKey: `key${i}` } : {}))).then(() => {
  for (const [id, count] of runs) if (count > 1) problems.push(`${id} ran ${count} times`);
});
