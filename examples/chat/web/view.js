// Draws the page. What users have written only ever becomes text.

/** @import { Presence } from "soe-client" */
/** @typedef {{id: string, from: string, to: string, text: string, at: number}} Message */

/** @param {string} selector */
const find = (selector) => /** @type {HTMLInputElement} */ (document.querySelector(selector));

/** @param {Date | number} time */
const timeOfDay = (time) => new Date(time).toLocaleTimeString([], { timeStyle: "short" });

/**
 * @param {string} tag
 * @param {object} properties
 * @param {(Node | string)[]} children
 */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The signed-in user, once the chat is shown. */
let me = "";
/** @type {Map<string, Message>} This tab's messages, by sender and id. A message can come twice: directly, and as a copy. */
const messages = new Map();

/** @param {Error} error */
export function showError(error) {
  find("#status").textContent = error.message;
}

/** @param {boolean} connected */
export function showConnected(connected) {
  if (me) find("#status").textContent = connected ? `Signed in as ${me}` : "Reconnecting…";
}

export function showSignIn() {
  // A tab whose user has signed out in another starts over, which also ends its session.
  if (me) location.reload();
  find("#sign-in").hidden = false;
}

/**
 * @param {string} user
 * @param {(to: string, text: string) => Promise<void>} send
 */
export function showChat(user, send) {
  me = user;
  find("main").hidden = find("#sign-out").hidden = false;
  showConnected(true);
  drawMessages();
  find("#compose").onsubmit = async (event) => {
    event.preventDefault();
    const input = find("[name=text]");
    const text = input.value;
    input.value = "";
    try {
      await send(find("[name=to]").value, text);
      showConnected(true);
    } catch (error) {
      input.value ||= text;
      showError(/** @type {Error} */ (error));
    }
  };
}

/** @param {Message} message */
export function showMessage(message) {
  messages.set(`${message.from} ${message.id}`, message);
  drawMessages();
}

function drawMessages() {
  const list = find("#messages");
  list.replaceChildren(...Array.from(messages.values(), ({ from, to, text, at }) =>
    element("li", { className: from === me ? "own" : "" }, element("small", {}, `${timeOfDay(at)} · ${from} to ${to}`), text)));
  list.scrollTop = list.scrollHeight;
}

/** @param {Presence[]} people */
export function showPeople(people) {
  const others = people.filter(({ name }) => name !== me).sort((a, b) => Number(b.online) - Number(a.online) || a.name.localeCompare(b.name));
  find("#people").replaceChildren(...others.map(({ name, online, since }) => {
    const onclick = () => {
      find("[name=to]").value = name;
      find("[name=text]").focus();
    };
    const state = online ? "online" : `away since ${timeOfDay(since ?? 0)}`;
    return element("li", { className: online ? "online" : "" }, element("button", { onclick, ariaLabel: `Write to ${name}` }, name, element("small", {}, state)));
  }));
  if (others.length === 0) find("#people").append(element("li", {}, element("small", {}, "Nobody else has been here.")));
}
