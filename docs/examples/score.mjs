// Scores samples with an update, as docs/messages.md describes. It needs only Node.
//   sgdstream subscribe out --latest --json > update.json
//   node score.mjs update.json < samples.jsonl
// It leaves out the rules for dates and for hexadecimal ids that look like exponents, and reads
// only the commonest formatted numbers: $1,200.50, 7% and 3 kg.
import { readFileSync } from "node:fs";

const update = JSON.parse(readFileSync(process.argv[2], "utf8"));
const column = (key, i) => update.fields[key][i];
const places = new Map(update.fields.name.map((name, i) => [name, i]));
const knownNames = [...update.fields.name, ...update.ignored, update.label].filter(Boolean).sort().reverse();
const spellings = new Map(knownNames.map((name) => [name.toLowerCase(), name]));
for (const name of knownNames) spellings.set(name, name);
const [buckets, weights] = ["buckets", "weights"].map((key) => Buffer.from(update.hashed[key], "base64"));
const hashed = new Map();
for (let i = 0; i < buckets.length / 4; i++) hashed.set(buckets.readUInt32LE(4 * i), weights.readDoubleLE(8 * i));

const crc32 = (text) => ~Buffer.from(text).reduce((crc, byte) => {
  crc ^= byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
}, -1) >>> 0;
const fnv = (bytes) => bytes.reduce((h, byte) => Math.imul(h ^ byte, 0x01000193), 0x811c9dc5) >>> 0;
const hashOf = (value) => fnv(Buffer.from(typeof value === "number" ? Float64Array.of(value + 0).buffer : value));
function mix(a, b) {
  let h = (Math.imul(a, 0x9e3779b1) + b) | 0;
  h = Math.imul(h ^ (h >>> 16), 0x85ebca6b);
  h = Math.imul(h ^ (h >>> 13), 0xc2b2ae35);
  return (h ^ (h >>> 16)) >>> 0;
}
const weightAt = (hash) => hashed.get(hash % 2 ** 22) ?? 0;

// A number, a text in normal form, or null if the value is missing.
function read(value, type) {
  if (typeof value !== "string") return value === null ? null : Number(value);
  const text = value.normalize("NFKC").toLowerCase().trim().replace(/\.$/, "").replace(/^(["'])(.*)\1$/s, "$2").trim();
  if (["", "?", "na", "n/a", "nan", "null"].includes(text)) return null;
  if (text === "true" || text === "false") return Number(text === "true");
  const code = /^(0\d+|[-+]?\d{16,})$/.test(text) && type !== "numeric";
  return /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/.test(text) && !code ? Number(text) : text;
}

// A formatted number in a field that takes one. Any other value is returned as it is.
function readQuantity(value, name, type) {
  const pattern = /^(-?)([$€£¥₹]?)(\d{1,3}(?:,\d{3})+|\d+)(\.\d+)?(?: ?([$€£¥₹%])| ([A-Z]{3}|[kmc]?[gm]|lb|ms|s))?$/;
  const match = typeof value === "string" && pattern.exec(value.trim());
  const fieldUnit = update.units?.[name] ?? (type === "numeric" ? "" : undefined);
  if (!match || fieldUnit === undefined) return value;
  const unit = match[5] ?? match[6] ?? match[2];
  if (unit && fieldUnit && unit !== fieldUnit) return value;
  return Number(match[1] + match[3].replaceAll(",", "") + (match[4] ?? ""));
}

// An exact name first; else in another letter case, unless the sample has a second spelling.
function resolveName(name, sampleNames) {
  if (spellings.get(name) === name) return name;
  const isAmbiguous = sampleNames.some((other) => other !== name && other.toLowerCase() === name.toLowerCase());
  return isAmbiguous ? name : spellings.get(name.toLowerCase()) ?? name;
}

function* flatten(value, name) {
  for (const [key, item] of Object.entries(value)) {
    const path = name === undefined ? key : `${name}.${key}`;
    if (item && typeof item === "object") yield* flatten(item, path);
    else yield Array.isArray(value) && typeof item === "string" ? [name, item, true] : [path, item, false];
  }
}

function probability(sample) {
  let margin = update.base;
  const features = [];
  const cells = [...flatten(sample)];
  const sampleNames = cells.map(([name]) => name);
  for (const [spelling, raw, listed] of cells) {
    const name = resolveName(spelling, sampleNames);
    const i = places.get(name);
    const [type, field] = [column("type", i), crc32(name)];
    const value = read(listed ? raw : readQuantity(raw, name, type), type);
    if (i === undefined || value === null) continue;
    if (typeof value === "number" && !listed && (type === "numeric" || type === "mixed")) {
      const centred = Math.min(Math.max(value, column("low", i)), column("high", i)) - column("fill", i);
      margin += column("weight", i) * centred;
      features.push({ name, hash: field, z: centred / column("scale", i) || 0 });
    } else if (type === "numeric") {
      return NaN;
    } else {
      const words = type === "text" && typeof value === "string" ? value.match(/[a-z0-9\u0080-\uffff]+/g) : [value];
      for (const hash of (words ?? []).map((word) => mix(field, hashOf(word)))) {
        margin += weightAt(hash);
        features.push({ name, hash, z: 1 });
      }
    }
  }
  const crossed = (a, b) => update.crosses.some(([left, right]) => left.includes(a.name) && right.includes(b.name));
  features.forEach((a, i) => features.slice(0, i).forEach((b) => {
    if (a.name === b.name || !(crossed(a, b) || crossed(b, a))) return;
    margin += weightAt(mix(Math.min(a.hash, b.hash), Math.max(a.hash, b.hash))) * Math.min(Math.max(a.z * b.z, -1e15), 1e15);
  }));
  return 1 / (1 + Math.exp(-margin));
}

for (const line of readFileSync(0, "utf8").split("\n").filter(Boolean)) console.log(probability(JSON.parse(line)));
