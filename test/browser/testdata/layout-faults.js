// Measures the boxes of the console's page, and gives a sentence for each fault.
(async () => {
  // The charts place their labels in the frame after a change of width.
  for (let i = 0; i < 2; i++) await new Promise(requestAnimationFrame);
  const all = (selector, root = document) => [...root.querySelectorAll(selector)].filter((e) => e.getClientRects().length);
  const named = (e) => `"${e.textContent.slice(0, 30)}"`;
  const faults = [];

  const addresses = all("td code").filter((code) => /^127[\d.]+:\d+$/.test(code.textContent));
  for (const e of [...addresses, ...all(".figure > .unbroken")]) {
    if (e.getClientRects().length > 1) faults.push(`${named(e)} is broken across lines`);
  }
  for (const cell of all("td[data-title=Caller], td[data-title=Target]")) {
    if (cell.clientWidth < 160) faults.push(`${named(cell)} has only ${cell.clientWidth} pixels`);
  }

  // A test has only loopback addresses, so for the other checks each becomes the longest that a client can have.
  const longest = addresses.map((code) => {
    const standIn = Object.assign(document.createElement("code"), { textContent: "[2001:4db8:1111:2222:3333:4444:5555:6666]:65535" });
    code.replaceWith(standIn);
    return standIn;
  });

  for (const e of all("html, dialog, .scroll, .card, .tiles > div, td")) {
    if (e.scrollWidth > e.clientWidth + 1) faults.push(`${e.localName}.${e.className} ${named(e)} is ${e.scrollWidth - e.clientWidth} pixels too wide`);
  }

  function checkInside(e, outer) {
    const [a, b] = [e.getBoundingClientRect(), outer.getBoundingClientRect()];
    if (a.left < b.left || a.right > b.right || a.top < b.top || a.bottom > b.bottom) faults.push(`${named(e)} is outside its box`);
  }
  const overlap = (a, b) => Math.min(Math.min(a.right, b.right) - Math.max(a.left, b.left), Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top));
  function checkApart(elements) {
    for (const [i, first] of elements.entries()) {
      for (const second of elements.slice(i + 1)) {
        // Text that wraps has a box for each line.
        const collide = [...first.getClientRects()].some((a) => [...second.getClientRects()].some((b) => overlap(a, b) > 1));
        if (collide) faults.push(`${named(first)} overlaps ${named(second)}`);
      }
    }
  }
  for (const row of all("tbody tr")) checkApart(all(".badge, button, code, .status", row));
  for (const chart of all(".chart")) {
    checkApart(all("text, figcaption > *", chart));
    for (const label of all("text", chart)) checkInside(label, chart.closest(".card"));
  }
  checkApart(all(".node rect"));
  for (const text of all(".node text")) checkInside(text, text.parentElement.querySelector("rect"));
  for (const [i, standIn] of longest.entries()) standIn.replaceWith(addresses[i]);
  return faults;
})();
