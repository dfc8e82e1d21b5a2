import { Room, RoomEvent } from "./livekit.js";

const MAX_CAPTIONS = 500;
const element = (id) => document.getElementById(id);
const say = (text) => (element("status").textContent = text);

const room = new Room();
const speakers = new Map(); // Kept after they leave, since their last words arrive later.
const captions = new Map();

// Each stream is one revision, and holds the segment's whole text.
room.registerTextStreamHandler("lk.transcription", async (reader, { identity }) => {
  const attributes = reader.info.attributes ?? {};
  const caption = captionFor(attributes["lk.segment_id"] ?? reader.info.id);
  const revision = ++caption.latest;
  const text = await reader.readAll();
  if (revision < caption.shown) return; // A later one finished first.
  caption.shown = revision;
  show(caption.row, identity, text, attributes["lk.transcription_final"] !== "false");
});

function captionFor(id) {
  if (!captions.has(id)) {
    const row = Object.assign(document.createElement("p"), { hidden: true });
    row.append(document.createElement("b"), document.createElement("span"));
    element("captions").append(row);
    captions.set(id, { row, latest: 0, shown: 0 });
  }
  if (captions.size > MAX_CAPTIONS) {
    const [[oldest, { row }]] = captions;
    row.remove();
    captions.delete(oldest);
  }
  return captions.get(id);
}

function show(row, identity, text, final) {
  const box = element("captions");
  const following = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  const { name, hue } = speakers.get(identity) ?? { name: identity, hue: 0 };
  row.hidden = !text; // An empty revision withdraws the segment.
  row.className = final ? "final" : "interim";
  row.style.setProperty("--hue", hue);
  row.firstChild.textContent = name;
  row.lastChild.textContent = text;
  if (following) box.scrollTop = box.scrollHeight;
}

function takeAttendance() {
  if (room.state === "disconnected") return;
  const everyone = [room.localParticipant, ...room.remoteParticipants.values()];
  for (const { identity, name } of everyone) {
    const hue = speakers.get(identity)?.hue ?? 260 + 137 * speakers.size;
    speakers.set(identity, { name: name || identity, hue });
  }
  const people = everyone.filter((each) => !each.isAgent);
  const names = people.map((each) => speakers.get(each.identity).name).join(", ");
  const waiting = people.length === everyone.length ? " Waiting for the transcriber…" : "";
  say(`In ${room.name}: ${names}.${waiting}`);
}

async function join() {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}` };
  const response = await fetch("token", { method: "POST", headers, body: element("name").value });
  if (!response.ok) throw new Error(await response.text());
  const { url, token } = await response.json();
  // A server on this machine needs no STUN, and by default it would name public servers.
  const local = ["127.0.0.1", "localhost", "[::1]"].includes(new URL(url).hostname);
  await room.connect(url, token, local ? { rtcConfig: { iceServers: [] } } : {});
  takeAttendance();
  await setMuted(false);
}

async function setMuted(muted) {
  await room.localParticipant.setMicrophoneEnabled(!muted);
  element("mute").textContent = muted ? "Unmute" : "Mute";
}

function showControls(joined) {
  [element("join").hidden, element("controls").hidden] = [joined, !joined];
}

room
  .on(RoomEvent.ParticipantConnected, takeAttendance)
  .on(RoomEvent.ParticipantDisconnected, takeAttendance)
  .on(RoomEvent.ParticipantNameChanged, takeAttendance)
  .on(RoomEvent.Reconnecting, () => say("Reconnecting…"))
  .on(RoomEvent.Reconnected, takeAttendance)
  .on(RoomEvent.TrackSubscribed, (track) => track.kind === "audio" && track.attach())
  .on(RoomEvent.TrackUnsubscribed, (track) => track.detach())
  .on(RoomEvent.Disconnected, () => {
    showControls(false);
    say("You have left the room.");
  });

element("join").addEventListener("submit", async (event) => {
  event.preventDefault();
  element("join").hidden = true;
  say("Joining…");
  try {
    await join();
    showControls(true);
  } catch (error) {
    await room.disconnect();
    showControls(false);
    say(`Could not join: ${error.message}`);
  }
});
element("mute").addEventListener("click", () => setMuted(room.localParticipant.isMicrophoneEnabled));
element("leave").addEventListener("click", () => room.disconnect());
