// Shows LiveKit's transcription streams, by speaker.

const MAX_CAPTIONS = 500;
const box = document.getElementById("captions");
const captions = new Map(); // By segment id.
const speakers = new Map(); // By identity. Kept after they leave, since their last words come later.

// Each stream is one revision, and holds the segment's whole text.
export async function receive(reader, { identity }) {
  const attributes = reader.info.attributes ?? {};
  const caption = captionFor(attributes["lk.segment_id"] ?? reader.info.id, identity);
  const revision = ++caption.latest;
  const text = await reader.readAll().catch(() => null); // It fails if the speaker leaves.
  if (text === null || revision < caption.shown) return; // Or a later one finished first.
  caption.shown = revision;

  // Someone who left before this page joined is known only by the name in the caption.
  const { name, hue } =
    speakers.get(identity) ?? noteSpeaker({ identity, name: attributes["vibeasr.speaker_name"] });
  const { row } = caption;
  row.hidden = !text; // An empty revision withdraws the segment.
  // An agent's reply is one stream, which is marked as final only as it closes.
  const isInterim = reader.info.attributes?.["lk.transcription_final"] === "false";
  row.className = isInterim ? "interim" : "final";
  row.style.setProperty("--hue", hue);
  row.firstChild.textContent = name;
  row.lastChild.textContent = text;
  follow();
}

export function noteSpeaker({ identity, name }) {
  const hue = speakers.get(identity)?.hue ?? 260 + 137 * speakers.size;
  return speakers.set(identity, { name: name || identity, hue }).get(identity);
}

export function awaitsFinal(identity) {
  return [...captions.values()].some(
    (caption) => caption.identity === identity && caption.row.className === "interim",
  );
}

// For when no more revisions can come.
export function cutOffInterims() {
  for (const row of box.querySelectorAll(".interim")) {
    row.className = "final";
    row.lastChild.append(" …");
  }
  follow();
}

function captionFor(id, identity) {
  if (!captions.has(id)) {
    const row = Object.assign(document.createElement("p"), { hidden: true });
    row.append(document.createElement("b"), document.createElement("span"));
    box.append(row);
    captions.set(id, { row, identity, latest: 0, shown: 0 });
  }
  if (captions.size > MAX_CAPTIONS) {
    const [[oldest, { row }]] = captions;
    const height = box.scrollHeight;
    row.remove();
    captions.delete(oldest);
    if (!following) box.scrollTop -= height - box.scrollHeight;
  }
  return captions.get(id);
}

// The box follows the newest caption until the reader scrolls up. Rotating a phone also moves the
// end out of view, so distance from the end is judged only while the box keeps its size.
let following = true;
let placed = {};
const size = () => `${box.clientWidth} ${box.clientHeight}`;

function follow() {
  if (following) box.scrollTop = box.scrollHeight;
  placed = { size: size(), top: box.scrollTop };
}

box.addEventListener("scroll", () => {
  if (placed.size !== size() || placed.top === box.scrollTop) return;
  placed.top = box.scrollTop;
  following = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
});
new ResizeObserver(follow).observe(box);
