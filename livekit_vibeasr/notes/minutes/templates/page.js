const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [search, speaker, pane, timeline] = ["search", "speaker", "lines", "timeline"].map(byId);
const phone = matchMedia("(max-width: 860px)");
const lines = all(".line");
const spoken = all(".line:not(.typed)");
const playheads = all(".playhead");
const audio = document.querySelector("audio");

const startOf = (line) => Number(line.dataset.start);
const endOf = (line) => Number(line.dataset.end);
const isShown = (element) => element.getClientRects().length > 0;
const lineAt = (hash) => lines[Number(hash.replace("#line-", "")) - 1];

// Searching

const LOOK_ALIKES = { "’": "'", ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };
const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Hangul}\\p{sc=Thai}\\p{sc=Lao}";
const texts = new Map();

function fold(text) {
  const bare = text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "");
  return bare.replace(/[^ -~]/g, (letter) => LOOK_ALIKES[letter] ?? letter);
}

// A match begins a word, so that "Ana" finds neither "Dana" nor "manager".
function patternFor(query) {
  const literal = query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const letter = `(?![${UNSPACED}])[\\p{L}\\p{N}]`;
  const inWord = new RegExp(`^${letter}`, "u").test(query) ? `(?<!${letter})` : "";
  return new RegExp(inWord + literal, "gu");
}

// Marks the matches in an element's text, and returns whether there are any.
function mark(element, pattern) {
  if (!texts.has(element)) texts.set(element, [element.textContent, fold(element.textContent)]);
  const [text, folded] = texts.get(element);
  const matches = pattern ? [...folded.matchAll(pattern)] : [];
  if (!matches.length && !element.childElementCount) return false;
  const origins = []; // For each place in `folded`, the place in `text`.
  for (const { 0: letter, index } of text.matchAll(/./gsu)) {
    origins.push(...Array(fold(letter).length).fill(index));
  }
  const pieces = [];
  let from = 0;
  for (const { 0: found, index } of matches) {
    const [start, end] = [origins[index], origins[index + found.length] ?? text.length];
    const textContent = text.slice(start, end);
    pieces.push(text.slice(from, start), Object.assign(document.createElement("mark"), { textContent }));
    from = end;
  }
  element.replaceChildren(...pieces, text.slice(from));
  return matches.length > 0;
}

// Gaps stay in view: what is being looked for may have been said in one.
function filter() {
  const query = fold(search.value).trim().replace(/\s+/g, " ");
  const pattern = query && patternFor(query);
  const isFiltered = Boolean(query || speaker.value);
  const holds = (elements) => elements.filter((each) => mark(each, pattern)).length > 0 || !query;
  const isTheirs = ({ dataset }) =>
    !speaker.value || (dataset.people ?? "").split(" ").some((e) => e === speaker.value || e === "all");
  const keep = (element, is) => element.classList.toggle("unmatched", !is);
  const anyKept = (selector, within) => all(selector, within).some((e) => !e.matches(".unmatched"));

  const named = new Set(all(".group").filter((group) => holds(all("h3 .text", group))));
  for (const each of all(".line, .note")) {
    const isFound = holds(all(".text", each)) || named.has(each.closest(".group"));
    keep(each, isFound && isTheirs(each));
  }
  for (const group of all(".group")) {
    keep(group, anyKept(".note", group) || (named.has(group) && isTheirs(group)));
  }
  for (const section of all("#notes section")) keep(section, anyKept(".note, .group", section));
  for (const line of all(".cited")) line.classList.remove("cited");
  const count = all(".line:not(.unmatched)").length;
  byId("matches").value = isFiltered ? `${count} / ${lines.length}` : "";
}

search.addEventListener("input", filter);
speaker.addEventListener("change", filter);

// Playing

let stopAt = Infinity;
let ownSeek = false;
let followed = null;

const canPlay = () => document.body.classList.contains("audible");

function reveal(element) {
  if (phone.matches) element.scrollIntoView({ block: "center" });
  else pane.scrollTop = element.offsetTop - pane.clientHeight / 3;
}

// Whether any of a line can be seen, or with `whole` all of it.
function isInView(line, whole = false) {
  const box = line.getBoundingClientRect();
  const top = phone.matches ? byId("bar").offsetHeight : pane.getBoundingClientRect().top;
  const bottom = Math.min(pane.getBoundingClientRect().bottom, byId("player")?.offsetTop ?? innerHeight);
  return whole ? box.top >= top && box.bottom <= bottom : box.bottom > top && box.top < bottom;
}

function play(from, to = Infinity) {
  if (!canPlay()) return;
  [stopAt, ownSeek] = [to, true];
  audio.currentTime = Math.max(0, from - 0.2);
  audio.play().catch(() => {}); // A later click interrupted it, or the file is gone.
}

// The transcript follows the audio until the reader scrolls away. Seeking or playing brings it back.
function follow(isAsked = false) {
  const now = audio.currentTime;
  for (const line of spoken) line.classList.toggle("playing", startOf(line) <= now && now < endOf(line));
  for (const playhead of playheads) for (const x of ["x1", "x2"]) playhead.setAttribute(x, now);
  const line = spoken.findLast((each) => startOf(each) <= now + 0.25 && isShown(each));
  if (!line || (line === followed && !isAsked)) return;
  if ((isAsked || (followed && isInView(followed))) && !isInView(line, true)) reveal(line);
  followed = line;
}

function cite(cited) {
  for (const line of lines) line.classList.toggle("cited", cited.includes(line));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest(".citation, .time");
  if (!link) return;
  const line = lineAt(link.hash);
  const cited = link.dataset.lines?.split(" ").map((number) => lines[number - 1]);
  cite(cited ?? [line]);
  // On a phone only the link may scroll. If we did first, Back would return here and not to the note.
  if (!cited || !phone.matches) {
    event.preventDefault();
    history.replaceState(null, "", link.hash);
    if (cited) reveal(line);
  }
  let last = lines.indexOf(line);
  while (cited?.includes(lines[last + 1])) last += 1;
  followed = line;
  if (!(cited && line.matches(".typed"))) {
    play(startOf(line), cited && Math.max(endOf(line), endOf(lines[last])));
  }
});

timeline.addEventListener("click", (event) => {
  const lane = event.target.closest("[data-person]");
  if (!lane) return;
  const box = lane.getBoundingClientRect();
  const at = ((event.clientX - box.left) / box.width) * timeline.dataset.span;
  const distance = (line) => Math.max(startOf(line) - at, at - endOf(line));
  const own = spoken.filter((line) => line.dataset.people === lane.dataset.person);
  followed = own.reduce((best, each) => (distance(each) < distance(best) ? each : best));
  cite([followed]);
  reveal(followed);
  play(startOf(followed));
});

// A forwarded page finds its recording beside it. Failing that, the reader can pick the file.
function onAudioError() {
  const hasNoDevice = /AUDIO_RENDERER|sink/i.test(audio.error.message);
  const { beside } = audio.dataset;
  if (!hasNoDevice && audio.getAttribute("src") !== beside) return audio.setAttribute("src", beside);
  // Browsers do not tell a page on disk whether a file is absent or unreadable.
  const { noDevice, noRecording } = byId("trouble").dataset;
  byId("trouble").firstChild.textContent = hasNoDevice ? noDevice : noRecording;
  byId("trouble").lastChild.hidden = hasNoDevice;
  setAudible(false);
}

function setAudible(is) {
  document.body.classList.toggle("audible", is);
  [audio.hidden, byId("trouble").hidden] = [!is, is];
}

// An exported page holds its recording in base64. As a data: URL, an hour of it stalls the page.
function unpack(sound) {
  const text = atob(sound.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  sound.remove();
  return URL.createObjectURL(new Blob([bytes], { type: sound.type }));
}

if (audio) {
  if (byId("sound")) audio.src = unpack(byId("sound"));
  audio.addEventListener("timeupdate", () => {
    if (audio.currentTime > stopAt + 0.2) {
      stopAt = Infinity;
      audio.pause();
    }
    follow();
  });
  audio.addEventListener("seeking", () => {
    if (ownSeek) return;
    stopAt = Infinity;
    follow(true);
  });
  audio.addEventListener("seeked", () => setTimeout(() => (ownSeek = audio.seeking && ownSeek)));
  audio.addEventListener("play", () => ownSeek || follow(true));
  audio.addEventListener("loadedmetadata", () => byId("recording")?.setAttribute("href", audio.src));
  audio.addEventListener("error", onAudioError);
  if (audio.error) onAudioError();
  byId("trouble").lastChild.addEventListener("change", ({ target }) => {
    if (!target.files.length) return;
    audio.src = URL.createObjectURL(target.files[0]);
    setAudible(true);
  });
}

// Keys. The transcript is one Tab stop, and the arrows move inside it.

function step(by) {
  const shown = lines.filter(isShown);
  const at = shown.indexOf(document.activeElement.closest(".line"));
  const line = at < 0 ? (shown.find((each) => isInView(each, true)) ?? shown[0]) : shown[at + by];
  line?.querySelector(".time").focus({ preventScroll: true });
  if (line && !isInView(line, true)) reveal(line);
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select, audio")) return;
  const sideways = { ArrowLeft: -5, ArrowRight: 5 }[key];
  const upOrDown = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (key === "/") search.focus();
  else if (upOrDown && pane.contains(target)) step(upOrDown);
  else if (sideways && canPlay()) audio.currentTime += sideways;
  else if (key === " " && canPlay() && !target.matches("button, summary")) {
    if (audio.paused) audio.play().catch(() => {});
    else audio.pause();
  } else return;
  event.preventDefault();
});

// Printing

for (const button of all("#print-notes, #print-all")) {
  button.addEventListener("click", () => {
    document.body.classList.toggle("notes-only", button.id === "print-notes");
    print();
  });
}
addEventListener("beforeprint", () => byId("gaps")?.querySelector("details")?.setAttribute("open", ""));
addEventListener("afterprint", () => document.body.classList.remove("notes-only"));

if (lineAt(location.hash)) cite([lineAt(location.hash)]);
