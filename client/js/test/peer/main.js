import { runPeer } from "./peer.js";

await runPeer(JSON.parse(process.env.PEER_CONFIG));
