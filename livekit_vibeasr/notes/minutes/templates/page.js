const all = (selector) => [...document.querySelectorAll(selector)];
const search = document.getElementById("search");
const timeline = document.getElementById("timeline");
const playheads = all(".playhead");
const lines = all(".line").map((row) => {
  const [name, speech] = [row.querySelector(".name"), row.querySelector("p")];
  const [start, end] = [Number(row.dataset.start), Number(row.dataset.end)];
  return { row, speech, start, end, speaker: name.textContent, text: speech.textContent };
});
let audio = document.querySelector("audio");
let stopAt = Infinity;
let ownSeek = false;

function filter() {
  const query = search.value.trim().replace(/\s+/g, " ");
  const literal = query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/['’]/g, "['’]");
  const pattern = new RegExp(`(${literal})`, "iu");
  for (const { row, speech, speaker, text } of lines) {
    const pieces = query ? text.split(pattern) : [text];
    row.hidden = pieces.length === 1 && !pattern.test(speaker);
    if (pieces.length > 1 || speech.childElementCount) {
      speech.replaceChildren(...pieces.map((piece, index) => (index % 2 ? marked(piece) : piece)));
    }
  }
  for (const gap of all(".gap")) gap.hidden = Boolean(query);
  const shown = lines.filter(({ row }) => !row.hidden).length;
  document.getElementById("matches").value = query && `${shown} of ${lines.length}`;
}

function marked(textContent) {
  return Object.assign(document.createElement("mark"), { textContent });
}

function show(line, cited = [line]) {
  if (cited.some(({ row }) => row.hidden)) {
    search.value = "";
    filter();
  }
  for (const each of lines) each.row.classList.toggle("cited", cited.includes(each));
  line.row.scrollIntoView({ block: "nearest" });
}

function play(from, to = Infinity) {
  if (!audio) return;
  [stopAt, ownSeek] = [to, true];
  audio.currentTime = Math.max(0, from - 0.2);
  audio.play().catch(() => {}); // A later click interrupted it, or the file is gone.
}

function follow() {
  const now = audio.currentTime;
  if (now > stopAt + 0.2) {
    stopAt = Infinity;
    audio.pause();
  }
  for (const { row, start, end } of lines) row.classList.toggle("playing", start <= now && now < end);
  for (const playhead of playheads) for (const x of ["x1", "x2"]) playhead.setAttribute(x, now);
}

function withoutAudio() {
  audio = null;
  document.body.classList.remove("audible");
  document.getElementById("player").textContent = "The recording is not in this page's folder.";
}

const lineAt = (hash) => lines[Number(hash.replace("#line-", "")) - 1];

document.addEventListener("click", (event) => {
  const link = event.target.closest(".citation, .time");
  if (!link) return;
  const line = lineAt(link.hash);
  const cited = link.dataset.lines?.split(" ").map((number) => lines[number - 1]);
  // On a phone the link itself scrolls, so that Back returns to the note.
  if (!cited || !matchMedia("(max-width: 860px)").matches) {
    event.preventDefault();
    history.replaceState(null, "", link.hash);
  }
  show(line, cited);
  let last = lines.indexOf(line);
  while (cited?.includes(lines[last + 1])) last += 1;
  play(line.start, cited && Math.max(line.end, lines[last].end));
});

timeline.addEventListener("click", (event) => {
  const lane = event.target.closest("[data-person]");
  if (!lane) return;
  const box = lane.getBoundingClientRect();
  const at = ((event.clientX - box.left) / box.width) * timeline.dataset.span;
  const distance = ({ start, end }) => Math.max(start - at, at - end);
  const own = lines.filter(({ speaker }) => speaker === lane.dataset.person);
  const line = own.reduce((best, each) => (distance(each) < distance(best) ? each : best));
  show(line);
  play(line.start);
});

search.addEventListener("input", filter);
audio?.addEventListener("timeupdate", follow);
audio?.addEventListener("seeking", () => {
  if (!ownSeek) stopAt = Infinity;
  ownSeek = false;
});
audio?.addEventListener("error", withoutAudio);
if (audio?.error) withoutAudio();
if (lineAt(location.hash)) show(lineAt(location.hash));
