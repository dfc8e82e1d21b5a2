// Keeps the visitor in the room from Join until Leave, and says what stands in the way of captions.

import { createLocalAudioTrack, DisconnectReason, Room, RoomEvent, Track } from "./livekit.js";
import { awaitsFinal, cutOffInterims, noteSpeaker, receive } from "./transcript.js";

const CHECK_MS = 1500;
const LAST_WORDS_MS = 5000;
const MICROPHONE_PROBLEMS = {
  NotAllowedError: "The microphone is blocked. To speak, allow it in this site's settings.",
  NotFoundError: "There is no microphone. To speak, connect one.",
  other: "The microphone did not start. To speak, close what else uses it, and press Unmute.",
};
const FAREWELLS = {
  [DisconnectReason.PARTICIPANT_REMOVED]: "You were removed from the room.",
  [DisconnectReason.ROOM_DELETED]: "The room was closed.",
};

const element = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const room = new Room();
let visit = null; // From Join until Leave: { muted, wasConnected, leaving, problem, microphoneProblem }
let farewell = element("status").textContent;

async function join() {
  const current = (visit = { muted: false });
  render();
  while (visit === current) {
    try {
      const { problem } = await ask("status");
      if (room.state === "disconnected") await connect(current);
      else current.problem = problem;
    } catch (error) {
      current.problem = error.message;
    }
    render();
    await sleep(CHECK_MS);
  }
}

async function ask(path, body) {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}` };
  const response = await fetch(path, { method: "POST", headers, body }).catch(() => {
    throw new Error("This page's server has stopped. Run the command again, and open its new link.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function connect(current) {
  const { url, token } = await ask("token", element("name").value);
  if (visit !== current) return;
  // A server on this machine needs no STUN, and by default it would name public servers.
  const local = ["127.0.0.1", "localhost", "[::1]"].includes(new URL(url).hostname);
  // LiveKit's own message is never shown, because it can quote the token.
  await room.connect(url, token, local ? { rtcConfig: { iceServers: [] } } : {}).catch(() => {
    throw new Error(
      `This browser cannot connect to LiveKit at ${url}. ` +
        "Check that no firewall, proxy or VPN blocks its ports. Trying again…",
    );
  });
  current.problem = "";
  updateMicrophone();
}

async function leave(message) {
  const current = visit;
  if (!current || current.leaving) return;
  // Muting ends the sentence, and its final caption reaches only those still in the room.
  current.leaving = current.muted = true;
  updateMicrophone();
  const deadline = Date.now() + LAST_WORDS_MS;
  while (awaitsFinal(room.localParticipant.identity) && Date.now() < deadline) await sleep(100);
  [visit, farewell] = [null, message];
  await room.disconnect();
  render();
}

// One change at a time, because the browser's prompt can stay open for long.
let microphoneChanges = Promise.resolve();

function updateMicrophone() {
  const current = visit;
  if (!current) return;
  render();
  microphoneChanges = microphoneChanges.then(async () => {
    try {
      await setMicrophone(() => visit === current && !current.muted && room.state === "connected");
      current.microphoneProblem = "";
    } catch (error) {
      current.microphoneProblem = MICROPHONE_PROBLEMS[error.name] ?? MICROPHONE_PROBLEMS.other;
    }
    render();
  });
}

async function setMicrophone(wanted) {
  const published = room.localParticipant.getTrackPublication(Track.Source.Microphone);
  if (published) return wanted() ? published.unmute() : published.mute();
  if (!wanted()) return;
  const track = await createLocalAudioTrack();
  try {
    if (wanted()) await room.localParticipant.publishTrack(track);
  } finally {
    if (!track.sid) track.stop();
  }
}

function render() {
  element("join").hidden = Boolean(visit);
  element("controls").hidden = !visit;
  element("mute").textContent = visit?.muted || visit?.microphoneProblem ? "Unmute" : "Mute";
  element("mute").disabled = element("leave").disabled = Boolean(visit?.leaving);
  const problems = [visit?.problem, visit?.microphoneProblem].filter(Boolean).join("\n");
  element("problem").hidden = !problems;
  // A screen reader would repeat a text each time that it is set.
  for (const [id, text] of Object.entries({ status: status(), problem: problems })) {
    if (element(id).textContent !== text) element(id).textContent = text;
  }
}

function status() {
  if (!visit) return farewell;
  if (visit.leaving) return "Leaving…";
  if (room.state !== "connected") return visit.wasConnected ? "Reconnecting…" : "Connecting…";
  const everyone = [room.localParticipant, ...room.remoteParticipants.values()];
  const names = everyone.filter((each) => !each.isAgent).map((each) => noteSpeaker(each).name);
  return `In ${room.name}: ${names.join(", ")}.`;
}

room.registerTextStreamHandler("lk.transcription", receive);
room
  .on(RoomEvent.Connected, () => visit && (visit.wasConnected = true))
  .on(RoomEvent.ConnectionStateChanged, render)
  .on(RoomEvent.Reconnected, updateMicrophone)
  .on(RoomEvent.ParticipantConnected, render)
  .on(RoomEvent.ParticipantNameChanged, render)
  .on(RoomEvent.ParticipantDisconnected, (participant) => {
    if (participant.isAgent) cutOffInterims();
    render();
  })
  .on(RoomEvent.TrackSubscribed, (track) => track.kind === "audio" && track.attach())
  .on(RoomEvent.TrackUnsubscribed, (track) => track.detach())
  .on(RoomEvent.Disconnected, (reason) => {
    cutOffInterims();
    if (reason in FAREWELLS) leave(FAREWELLS[reason]);
  });

element("join").addEventListener("submit", (event) => {
  event.preventDefault();
  join();
});
element("mute").addEventListener("click", () => {
  visit.muted = !(visit.muted || visit.microphoneProblem);
  updateMicrophone();
});
element("leave").addEventListener("click", () => leave("You have left the room."));

navigator.mediaDevices.addEventListener("devicechange", updateMicrophone);
// Kept in a variable, since a status that is collected stops reporting changes.
const permission = await navigator.permissions.query({ name: "microphone" }).catch(() => null);
permission?.addEventListener("change", updateMicrophone);
