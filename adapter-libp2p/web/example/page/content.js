// What a message of the chat holds: one byte for its kind, and then text in UTF-8 or a JPEG.

const TEXT = 0;
const PICTURE = 1;
/** A picture is scaled down to this many pixels on its longer side. */
const LONGEST_SIDE = 1600;

/**
 * @param {string} text
 * @returns {Uint8Array}
 */
export function textContent(text) {
  return withKind(TEXT, new TextEncoder().encode(text));
}

/**
 * Drawing the picture anew also drops what the camera has noted, such as the place.
 * @param {Blob} file
 * @returns {Promise<Uint8Array>}
 */
export async function pictureContent(file) {
  const picture = await createImageBitmap(file).catch(() => Promise.reject(new Error("That file is not a picture.")));
  const scale = Math.min(1, LONGEST_SIDE / Math.max(picture.width, picture.height));
  const canvas = new OffscreenCanvas(Math.ceil(picture.width * scale), Math.ceil(picture.height * scale));
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  const jpeg = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.8 });
  return withKind(PICTURE, new Uint8Array(await jpeg.arrayBuffer()));
}

/**
 * Whatever another participant has sent becomes text or the pixels of an image, and never markup.
 * @param {Uint8Array | undefined} content
 * @returns {HTMLElement}
 */
export function show(content) {
  if (content?.[0] === PICTURE) {
    const source = URL.createObjectURL(new Blob([content.slice(1)], { type: "image/jpeg" }));
    return Object.assign(new Image(), { src: source, alt: "A picture" });
  }
  const text = content?.[0] === TEXT ? new TextDecoder().decode(content.subarray(1)) : "(This message cannot be shown.)";
  return Object.assign(document.createElement("p"), { textContent: text, dir: "auto" });
}

/**
 * @param {number} kind
 * @param {Uint8Array} bytes
 * @returns {Uint8Array}
 */
function withKind(kind, bytes) {
  const content = new Uint8Array(1 + bytes.length);
  content[0] = kind;
  content.set(bytes, 1);
  return content;
}
