// Endpoints that each dial one gateway, watch their app, and count how often they lose their connection.

import { connect, endpointKey } from "../../src/index.js";

/** Logs them in, and returns a function that describes them. */
export async function startFleet({ app, key, seeds }) {
  const members = await Promise.all(seeds.map(async (seed, i) => {
    const member = { reconnects: 0, seen: [] };
    member.client = await connect({
      seeds: seed,
      grace: 60_000,
      key: await endpointKey(key, `${i}@${app}`, { expires: new Date(Date.now() + 3_600_000), list: true }),
      services: { name: () => String(i) },
      onStatus: ({ state, session }) => void (state === "connecting" && session !== 0 && member.reconnects++),
    });
    return member;
  }));
  const { revision } = await members[0].client.listEndpoints(app);
  const watch = async ({ client, seen }) => {
    for await (const { name, online } of client.watchEndpoints(app, revision)) seen.push(`${name}@${app} ${online}`);
  };
  for (const member of members) watch(member).catch((error) => member.seen.push(error.message));
  return () => members.map(({ client: { status }, reconnects, seen }) => ({ session: status.session, leader: status.leader, reconnects, seen }));
}
