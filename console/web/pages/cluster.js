// The nodes as this one sees them, and the changes of leader.

import { get, send } from "../api.js";
import { openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { ago, count, dateTime, plural, unknown } from "../format.js";
import { live } from "../live.js";
import { badge, button, card, empty, heading, muted, networkAddress, status, table, tiles, twoLines, userText } from "../components.js";

/** @param {string} to */
function handOver(to) {
  const submit = () => send("POST", "/cluster/transfer", { to }).then((/** @type {API.NewLeader} */ { leader }) => toast(`${leader} is the leader now.`));
  openDialog({ title: `Make ${to} the leader?`, confirm: "Hand over", submit }, h("p", {}, "Clients move to it, and their calls in flight are completed there."));
}

// A node that answered has applied at least the entry that founded the cluster.
/** @param {API.NodeStatus} node */
const answered = (node) => !!node.applied;

/** @param {API.NodeStatus} node */
function role(node) {
  if (node.store_error) return [badge("disk error", "bad"), " ", userText(node.store_error)];
  if (!answered(node)) return badge("no answer", "bad");
  return [badge(node.role, node.role === "leader" ? "accent" : node.role === "candidate" ? "warn" : "plain"),
    !node.voter && node.role !== "non-voter" && badge("no vote yet", "warn")];
}

/** @param {API.NodeStatus} node */
function connections(node) {
  if (!answered(node)) return unknown;
  const { connections, endpoints, capacity, busy } = node;
  const held = count(connections) + (capacity ? ` of ${count(capacity)}` : "");
  return twoLines([busy && [badge("busy", "warn"), " "], held], endpoints ? plural(endpoints, "endpoint") : "");
}

/** @param {import("../live.js").View} view */
export function cluster(view) {
  return [
    heading("Cluster", "The leader routes every call. Every node holds connections, and a non-voter does only that."),
    live(view, () => get("/cluster"), (/** @type {API.ClusterView} */ { leader, term, nodes, node: self, cluster, leader_changes }) => {
      const voters = nodes.filter((node) => node.voter);
      return [
        tiles(
          ["Leader", leader || h("span", { class: "text-bad" }, "None"), `term ${term}`],
          ["Voters up", `${voters.filter((node) => node.alive).length} of ${voters.length}`, `a quorum is ${Math.floor(voters.length / 2) + 1}`],
          ["Seen from", self, cluster && `cluster ${cluster.slice(0, 12)}`]),
        card(plural(nodes.length, "node"), "", nodes.length ? table(nodes, (node) => `${node.name} ${node.peer_address}`,
          { title: "Node", cell: (node) => h("span", { class: "name" }, node.name) },
          { title: "Raft", cell: role },
          { title: "Gossip", cell: ({ gossip }) => status(gossip ?? unknown, gossip === "alive" ? "good" : gossip === "failed" ? "bad" : "plain") },
          { title: "Applied", number: true, cell: (node) => twoLines(count(node.applied), answered(node) && `lag ${count(node.lag)}`) },
          { title: "Connections", number: true, cell: connections },
          { title: "Clients and peers", cell: (node) => h("div", { class: "lines" }, networkAddress(node.address || unknown), h("small", {}, networkAddress(node.peer_address))) },
          { title: "Version", cell: (node) => muted(userText(node.version || unknown)) },
          view.admin && { title: "", cell: (node) => leader && node.name !== leader && node.voter && answered(node) &&
            button("Make leader", () => handOver(node.name), { class: "small", "aria-label": `Make ${node.name} the leader` }) })
          : empty("This node is not a member yet", "A cluster is founded once every node in ", h("code", {}, "--peers"), " answers. The node's log says which it waits for.")),
        card("Changes of leader", `Since ${self} started`, leader_changes.length
          ? table(leader_changes.slice(0, 20), (change) => change.at,
            { title: "Time", cell: (change) => dateTime(change.at) },
            { title: "New leader", cell: (change) => h("span", { class: "name" }, change.leader) },
            { title: "Term", number: true, cell: (change) => change.term },
            { title: "Age", number: true, cell: (change) => muted(ago(change.at)) })
          : empty("None so far", "Failovers and handovers are listed here, and marked in the charts.")),
      ];
    }),
  ];
}
