// The JavaScript side of test/javascript, for Node and for a page. That test controls it by calling its services.

import { connect, endpointKey, json, jsonStream, SoeError } from "../../src/index.js";
import { checks as callChecks } from "./checks.js";
import { endpointChecks } from "./endpoint_checks.js";
import { startFleet } from "./fleet.js";
import { largeChecks, largeServices } from "./large_checks.js";
import { echo, streamChecks } from "./stream_checks.js";
import { startStreamLoad } from "./stream_load.js";

const checks = { ...callChecks, ...streamChecks, ...largeChecks, ...endpointChecks };

/** Calls the target's service "work" until stopped: some workers one call at a time, and some in ordered bursts. */
function startLoad(soe, target) {
  const load = { stopped: false, answered: [], failures: [] };
  const call = async (id, options) => {
    try {
      const answer = await soe.invoke(target, "work", id, { timeout: 60_000, ...options });
      if (answer === id) load.answered.push(id);
      else load.failures.push(`${id} was answered with ${answer}`);
    } catch (error) {
      load.failures.push(`${id}: ${error.code}: ${error.message}`);
    }
  };
  const worker = async (name, burst, options) => {
    for (let n = 0; !load.stopped; ) await Promise.all(Array.from({ length: burst }, () => call(`${name}/${n++}`, options)));
  };
  load.done = Promise.all([0, 1, 2, 3].flatMap((i) => [worker(`free${i}`, 1), worker(`keyed${i}`, 8, { orderKey: `keyed${i}` })]));
  load.call = call;
  return load;
}

/** Connects, and provides the services with which the Go test controls this side. */
export async function runPeer(config) {
  const runs = [];
  const held = [];
  const work = json(async (id) => {
    runs.push(id);
    await new Promise((resolve) => (id.startsWith("held") ? held.push(resolve) : setTimeout(resolve, 2)));
    return id;
  });
  /** Logs in as an endpoint that does the work, with keys so short that some are renewed under load. */
  const connectEndpoint = (address) => connect({
    seeds: config.seeds,
    grace: config.grace,
    renewKey: () => endpointKey(config.key, address, { expires: new Date(Date.now() + 20_000) }),
    services: { work },
  });
  let worker, load, streamLoad, describeFleet;
  const soe = await connect({
    ...config,
    largeServices,
    streams: {
      echo,
      count: jsonStream(function* ({ to }) {
        for (let n = 1; n <= to; n++) yield n;
        throw new SoeError("out_of_numbers", `${to} is all`);
      }),
    },
    services: {
      work,
      start: json(async ({ as, target }) => {
        worker = as === soe.address ? soe : await connectEndpoint(as);
        load = startLoad(worker, target);
        return worker.status.session;
      }),
      hold: json((id) => void (load.done = Promise.all([load.done, load.call(id)]))),
      release: () => held.splice(0).forEach((resolve) => resolve()),
      progress: json(() => ({ answered: load.answered.length, held: held.length })),
      stop: json(async () => {
        load.stopped = true;
        await load.done;
        return { answered: load.answered, failures: load.failures, session: worker.status.session };
      }),
      runs: json(() => runs),
      "start-streams": json((count) => void (streamLoad = startStreamLoad(soe, count))),
      "stream-progress": json(() => ({ echoed: streamLoad.echoed, failures: streamLoad.failures })),
      "stop-streams": async () => {
        streamLoad.stopped = true;
        await streamLoad.done;
      },
      "start-fleet": json(async (fleet) => void (describeFleet = await startFleet(fleet))),
      fleet: json(() => describeFleet()),
      checks: json(() => Object.keys(checks)),
      check: json((name) => checks[name](soe, config)),
    },
  });
}
