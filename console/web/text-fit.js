// Fits text into a width, for the drawings. SVG neither wraps nor shortens text by itself.

const context = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/**
 * Returns the width of a text in the page's typeface, in pixels.
 * @param {string} text
 * @param {string} font its weight and size, such as "600 13px"
 */
export function textWidth(text, font) {
  context.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return context.measureText(text).width;
}

/**
 * Cuts the middle out of a text that is too wide. Names often differ only at their ends.
 * @param {string} text
 * @param {string} font
 * @param {number} width
 */
export function shorten(text, font, width) {
  let short = text;
  for (let kept = Math.floor(text.length / 2) - 1; kept > 0 && textWidth(short, font) > width; kept--) {
    short = `${text.slice(0, kept)}…${text.slice(-kept)}`;
  }
  return short;
}

/**
 * Breaks a name into lines, after a dot, a dash or an underscore where it can.
 * @param {string} name
 * @param {string} font
 * @param {number} width
 */
export function wrap(name, font, width) {
  const pieces = name.split(/(?<=[._-])/).flatMap((word) => (textWidth(word, font) > width ? [...word] : [word]));
  /** @type {string[]} */
  const lines = [];
  let line = "";
  for (const piece of pieces) {
    if (line && textWidth(line + piece, font) > width) {
      lines.push(line);
      line = "";
    }
    line += piece;
  }
  return [...lines, line];
}
