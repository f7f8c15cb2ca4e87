// Where the viewer's pictures come from: the report's own sample, or `quietct view`.
// A picture is { before, after, removed, share }: whole HU row by row, and how much is read so far.

const KEPT_BYTES = 64e6;

// The inverse of _pack in sample.py.
async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const lowHigh = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = lowHigh.length / 4;
  const values = new Int16Array(2 * count).map((_, i) => {
    const folded = lowHigh[i] | (lowHigh[2 * count + i] << 8);
    return (folded >> 1) ^ -(folded & 1);
  });
  const [after, removed] = [values.subarray(0, count), values.subarray(count)];
  for (let i = 1; i < count; i++) after[i] += after[i - 1];
  return { before: after.map((hu, i) => hu + removed[i]), after, removed, share: 1 };
}

async function download(url) {
  const response = await fetch(url).catch(() => {
    throw new Error("quietct view has stopped. Start it again, and open its new link.");
  });
  if (!response.ok) throw new Error(await response.text());
  const values = new Int16Array(await response.arrayBuffer());
  const count = values.length / 2;
  const [before, after] = [values.subarray(0, count), values.subarray(count)];
  const removed = new Int16Array(count);
  for (let i = 0; i < count; i++) removed[i] = before[i] - after[i];
  return { before, after, removed, share: Number(response.headers.get("X-Share-Read")) };
}

class Pictures {
  #kept = new Map();
  query = "";

  constructor({ shape, sample, url }) {
    Object.assign(this, { sample, url });
    // The indices along each axis that there is a picture of.
    this.held = shape.map((count, axis) =>
      [...Array(count).keys()].filter((index) => url || `${axis}/${index}` in sample),
    );
  }

  nearest(axis, index) {
    const distance = (other) => Math.abs(other - index);
    return this.held[axis].reduce((best, other) => (distance(other) < distance(best) ? other : best));
  }

  // The most recently used are kept, up to KEPT_BYTES, unless they failed or are not yet whole.
  async get(plane, index) {
    const key = `${plane.axis}/${index}${this.query}`;
    const entry = this.#kept.get(key) ?? {
      bytes: 6 * plane.rows.length * plane.columns.length,
      picture: this.url ? download(`${this.url}/${key}`) : unpack(this.sample[key]),
    };
    this.#kept.delete(key);
    this.#kept.set(key, entry);
    let bytes = 0;
    for (const [other, kept] of [...this.#kept].reverse()) {
      if ((bytes += kept.bytes) > KEPT_BYTES) this.#kept.delete(other);
    }
    let picture;
    try {
      return (picture = await entry.picture);
    } finally {
      if (picture?.share !== 1) this.#kept.delete(key);
    }
  }
}
