// Builds elements, and patches them in place so that a refresh keeps focus and
// selection. Strings only ever become text nodes and attribute values.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Array<Leaf | Array<Leaf | Leaf[]>>} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Props */

/**
 * The event handlers of each element, which update copies from a new element to the old one.
 * @type {WeakMap<Element, Props>}
 */
const handlers = new WeakMap();

/**
 * Makes an HTML element. A function in props is an event handler, such as onclick.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Props} [props]
 * @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  return fill(document.createElement(tag), props, children);
}

/**
 * Makes an SVG element, as h makes an HTML one.
 * @param {string} tag
 * @param {Props} [props]
 * @param {Child[]} children
 */
export function svg(tag, props = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Props} props
 * @param {Child[]} children
 */
function fill(element, props, children) {
  /** @type {Props} */
  const on = {};
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") on[name] = value;
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  handlers.set(Object.assign(element, on), on);
  element.append(...nodes(children));
  return element;
}

/**
 * Flattens children into nodes, and drops the empty ones.
 * @param {Child[]} children
 */
function nodes(children) {
  return children.flat(3).flatMap((child) => {
    if (child === false || child === null || child === undefined || child === "") return [];
    return [child instanceof Node ? child : document.createTextNode(String(child))];
  });
}

/**
 * Makes parent's content equal to children. An element with a data-key keeps
 * its identity when it moves, so a row's button never comes to mean another row.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, nodes(children));
  if (focused instanceof HTMLElement && focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

/** @param {Node} node */
const identity = (node) => node.nodeName + " " + (node instanceof Element ? (node.getAttribute("data-key") ?? "") : "");

/**
 * Makes parent's children match wanted, reusing each old node that has the same identity.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function reconcile(parent, wanted) {
  const reusable = Map.groupBy(parent.childNodes, identity);
  const kept = wanted.map((fresh) => {
    const old = reusable.get(identity(fresh))?.shift();
    if (old) update(old, fresh);
    return old ?? fresh;
  });
  for (const unused of [...reusable.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Copies the text, attributes, handlers and children of fresh to old.
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const on = handlers.get(fresh) ?? {};
  for (const name of Object.keys(handlers.get(old) ?? {})) Object.assign(old, { [name]: null });
  handlers.set(Object.assign(old, on), on);
  reconcile(old, [...fresh.childNodes]);
}
