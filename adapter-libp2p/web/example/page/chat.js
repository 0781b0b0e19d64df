// A chat room on one channel. Each name has a database of its own, so two tabs can be two people.

/** @import { Channel, ChannelDelivery, ClientOptions } from "waku-web/full" */

import { Client } from "waku-web/full";

import { pictureContent, textContent } from "./content.js";
import { Transcript } from "./transcript.js";

const TOPIC = "/toychat/2/lobby/proto";
const HEALTH = { unhealthy: "No connection", "minimally-healthy": "One node", "sufficiently-healthy": "Connected" };

const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

const parameters = new URLSearchParams(location.search);
const name = parameters.get("name")?.trim();
/** How far back a newcomer reads. Add `&minutes=0` to the link to see a gap. */
const lookBack = Number(parameters.get("minutes") ?? 24 * 60) * 60_000;
if (name) chat(name).catch(showProblem);
else byId("entrance").hidden = false;

/** @param {string} name */
async function chat(name) {
  byId("me").textContent = `as ${name}`;
  document.title = `${name} · Waku chat`;
  /** @type {unknown} */
  const nodes = await (await fetch("nodes.json")).json();
  const client = await Client.start({ .../** @type {ClientOptions} */ (nodes), storage: `chat-${name}` });
  const channel = client.join({
    topic: TOPIC,
    name: "lobby",
    participant: name,
    lookBack,
    reportAcknowledgements: true,
    reportArriving: true,
  });

  const transcript = new Transcript(byId("messages"), name);
  for (const entry of channel.log()) {
    transcript.addMessage(entry);
    transcript.setTick(entry.id, entry.acknowledgedBy.length > 0 ? "confirmed" : "sent");
  }
  for (const delivery of channel.resumed()) void follow(delivery, transcript);

  // The nodes are on this device, so turning its network off would not cut them off.
  byId("offline").onchange = () => {
    if (byId("offline").checked) client.pause();
    else client.resume();
  };
  byId("health").hidden = byId("switch").hidden = false;
  openComposer(channel, transcript);
  await Promise.all([showHealth(client), showItems(channel, transcript), client.closed()]);
}

/**
 * @param {Channel} channel
 * @param {Transcript} transcript
 */
function openComposer(channel, transcript) {
  const send = async (/** @type {Uint8Array} */ content) => {
    byId("problem").hidden = true;
    const delivery = await channel.sendWhenRoom(content);
    const entry = channel.log().find(({ id }) => id === delivery.id);
    transcript.addMessage(entry ?? { id: delivery.id, sender: channel.participant, clock: Date.now(), content });
    await follow(delivery, transcript);
  };
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const text = byId("text").value.trim();
    byId("text").value = "";
    if (text) send(textContent(text)).catch(showProblem);
  };
  byId("choose").onclick = () => {
    byId("picture").click();
  };
  byId("picture").onchange = () => {
    const file = byId("picture").files?.[0];
    if (file) pictureContent(file).then(send).catch(showProblem);
    byId("picture").value = "";
  };
  byId("composer").hidden = false;
  byId("text").focus();
}

/**
 * @param {ChannelDelivery} delivery
 * @param {Transcript} transcript
 */
async function follow(delivery, transcript) {
  transcript.setTick(delivery.id, "waiting");
  for await (const step of delivery) {
    if (step.type === "sent" || step.type === "stored") transcript.setTick(delivery.id, "sent");
    if (step.type === "confirmed" || step.type === "failed") transcript.setTick(delivery.id, step.type);
  }
}

/**
 * @param {Channel} channel
 * @param {Transcript} transcript
 */
async function showItems(channel, transcript) {
  for await (const item of channel) {
    if (item.type === "message" && item.clock !== undefined) {
      transcript.addMessage({ ...item, clock: item.clock });
      byId("arriving").hidden = true;
    } else if (item.type === "acknowledged") {
      transcript.setTick(item.id, "confirmed");
    } else if (item.type === "arriving") {
      byId("arriving").textContent = `A picture is arriving: ${String(item.received)} of ${String(item.total)} parts`;
      byId("arriving").hidden = item.received === item.total;
    } else if (item.type === "lost") {
      transcript.addNotice(`A message from ${item.sender ?? "somebody"} could not be fetched.`, new Date());
    } else if (item.type === "gap") {
      transcript.addNotice(`Messages up to ${item.end.toLocaleString()} are missing: ${item.reason}.`, item.end);
    }
  }
}

/** @param {Client} client */
async function showHealth(client) {
  for await (const news of client.notifications()) {
    if (news.type === "warning") showProblem(news.reason);
    if (news.type !== "health") continue;
    byId("health").dataset.level = news.level;
    byId("health").textContent = HEALTH[news.level];
    byId("health").title = news.description;
  }
}

/** @param {unknown} problem */
function showProblem(problem) {
  byId("problem").textContent = problem instanceof Error ? problem.message : String(problem);
  byId("problem").hidden = false;
}
