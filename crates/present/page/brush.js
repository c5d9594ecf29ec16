// Draws labelled boxes on a canvas, in the style sheet's colours.

export const ROW = 17;
const TINTS = 6;
export const TINTS_MEANING = "Other colours only tell names apart.";

/** @param {string} name */
export function tintOf(name) {
  let hash = 0;
  for (let at = 0; at < name.length && at < 64; at++) hash = (Math.imul(hash, 31) + name.charCodeAt(at)) >>> 0;
  return `tint${hash % TINTS}`;
}

export class Brush {
  /**
   * Clears the canvas, and fits it to its width on the page.
   * @param {HTMLCanvasElement} canvas
   * @param {number} height
   */
  constructor(canvas, height) {
    canvas.style.height = `${height}px`;
    this.width = canvas.clientWidth;
    canvas.width = this.width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    this.style = getComputedStyle(canvas);
    /** @type {Record<string, string>} */
    this.colours = {};
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.textBaseline = "middle";
  }

  /** @param {string} name */
  use(name) {
    this.context.fillStyle = this.colours[name] ??= this.style.getPropertyValue(`--${name}`);
    return this.context;
  }

  /**
   * Cuts the text to fit in `room`. Letters are taken to be of one width, since measuring each text is slow.
   * @param {string} text
   * @param {number} x
   * @param {number} y The top of its row.
   * @param {number} room
   */
  write(text, x, y, room, colour = "text", weight = "400") {
    const letters = Math.floor(room / 6.6);
    if (letters < 3) return;
    this.context.font = `${weight} 11px ${this.style.fontFamily}`;
    this.use(colour).fillText(text.length > letters ? `${text.slice(0, letters - 1)}…` : text, x, y + ROW / 2, room);
  }

  /**
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {string} colour
   * @param {string} label
   */
  box(x, y, width, colour, label) {
    this.use(colour).fillRect(x, y, width > 3 ? width - 1 : Math.max(width, 1), ROW - 1);
    this.write(label, x + 3, y, width - 6);
  }

  /**
   * Stripes a part of a row, whose figures are to be read with care.
   * @param {number} x
   * @param {number} y
   * @param {number} width
   */
  stripe(x, y, width) {
    const context = this.use("text");
    for (let at = 0; at < width - 1; at += 6) context.fillRect(x + at, y + ROW - 3, Math.min(3, width - 1 - at), 2);
  }

  /**
   * Frames a part of a row.
   * @param {number} x
   * @param {number} y
   * @param {number} width
   */
  outline(x, y, width, colour = "text", height = ROW - 1) {
    const context = this.use(colour);
    context.strokeStyle = context.fillStyle;
    context.lineWidth = 2;
    context.strokeRect(x, y, width, height);
  }

  /**
   * A vertical arrow.
   * @param {number} x
   * @param {number} from
   * @param {number} to
   */
  arrow(x, from, to) {
    const context = this.use("text");
    const base = to - 9 * Math.sign(to - from);
    context.fillRect(x - 1, from, 2, base - from);
    context.fill(new Path2D(`M${x} ${to}L${x - 5} ${base}h10z`));
  }
}
