// Drives the support example with the official clients of AG-UI and the AI SDK. Its model is the example's script.
// Usage: node clients.mjs EXAMPLE, from a folder in which `@ag-ui/client` and `ai` are installed. It needs Node 22.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { HttpAgent } from "@ag-ui/client";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  validateUIMessages,
} from "ai";

const folder = mkdtempSync(join(tmpdir(), "jianmu-clients-"));
const options = { timeout: 120_000 };
let [server, url] = [null, null];

async function start() {
  const env = { ...process.env, JIANMU_MODEL: "" };
  const port = url ? new URL(url).port : "0";
  server = spawn(process.argv[2], [port, join(folder, "support.db")], { env, stdio: ["ignore", "pipe", "ignore"] });
  [url] = await once(createInterface(server.stdout), "line");
}

async function kill() {
  server.kill("SIGKILL");
  await once(server, "exit");
}

async function until(holds) {
  while (!(await holds())) await sleep(10);
}

const stored = async (path) => (await fetch(url + path)).json();
const isGreeting = (text) => /^I am a script.*How can I help\?$/.test(text) && text.split("I am").length === 2;

before(start);
after(async () => {
  await kill();
  rmSync(folder, { recursive: true });
});

function agUi(threadId) {
  const agent = new HttpAgent({ url: `${url}ag-ui`, threadId });
  const say = (content) => {
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return agent.runAgent();
  };
  const isWriting = () => agent.messages.at(-1).role === "assistant" && agent.messages.at(-1).content;
  const brief = (messages) => messages.map(({ id, role, content }) => [id, role, content ?? ""]);
  const agrees = async () =>
    assert.deepEqual(brief(agent.messages), brief((await stored(`ag-ui/${threadId}`)).messages));
  return { agent, say, isWriting, agrees };
}

test("AG-UI: a turn, and an approval that outlasts a kill", options, async () => {
  const { agent, say, agrees } = agUi("approval");
  await say("Hello");
  assert(isGreeting(agent.messages.at(-1).content));
  await say("Refund order 7");
  assert.deepEqual(agent.state, { desk: "Billing" });
  const [interrupt] = agent.pendingInterrupts;
  assert.equal(interrupt.toolCallId, agent.messages.at(-1).toolCalls[0].id);
  await kill();
  await start();
  await agent.runAgent({ resume: [{ interruptId: interrupt.id, status: "resolved", payload: { approved: true } }] });
  assert.equal(agent.messages.at(-1).content, "Billing says: order 7 has been refunded to local");
  assert.deepEqual(agent.pendingInterrupts, []);
  await agrees();
});

test("AG-UI: a stop", options, async () => {
  const { agent, say, isWriting, agrees } = agUi("stop");
  const running = say("Hello");
  await until(isWriting);
  await fetch(`${url}ag-ui/stop/stop`, { method: "POST" });
  await running;
  assert(!isGreeting(agent.messages.at(-1).content));
  await agrees();
});

test("AG-UI: a reconnect after kill -9", options, async (context) => {
  context.mock.method(console, "error", () => {});
  const { agent, say, isWriting, agrees } = agUi("kill");
  const broken = assert.rejects(say("Hello"));
  await until(isWriting);
  await kill();
  await broken;
  await start();
  await agent.runAgent();
  assert(agent.messages.length === 2 && isGreeting(agent.messages[1].content));
  await agrees();
});

class Chat extends AbstractChat {
  constructor(id, messages = []) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
      snapshot: structuredClone,
    };
    const transport = new DefaultChatTransport({ api: `${url}chat` });
    super({ id, state, transport, sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses });
  }

  static async load(id) {
    return new Chat(id, await validateUIMessages({ messages: (await stored(`chat/${id}`)).messages }));
  }

  get text() {
    return this.lastMessage?.role === "assistant" ? this.lastMessage.parts.map((part) => part.text ?? "").join("") : "";
  }

  get refund() {
    return this.lastMessage.parts.find((part) => part.type === "tool-refund");
  }

  async answer(approved) {
    await this.addToolApprovalResponse({ id: this.refund.approval.id, approved });
    await until(() => this.error || (this.status === "ready" && this.text));
    assert.equal(this.error, undefined);
  }
}

test("AI SDK: a turn, an approval after a reload, and a denial", options, async () => {
  const first = new Chat("ui-approval");
  await first.sendMessage({ text: "Hello" });
  assert(isGreeting(first.text));
  await first.sendMessage({ text: "Refund order 7" });
  assert.deepEqual([first.refund.state, first.refund.input], ["approval-requested", { order: 7 }]);
  const chat = await Chat.load("ui-approval");
  await chat.answer(true);
  assert.deepEqual(
    [chat.refund.state, chat.refund.output, chat.text],
    ["output-available", "done", "Billing says: order 7 has been refunded to local"],
  );
  await chat.sendMessage({ text: "Refund order 8" });
  await chat.answer(false);
  assert.equal(chat.refund.state, "output-denied");
  const ids = ({ messages }) => messages.map(({ id }) => id);
  assert.deepEqual(ids(await Chat.load("ui-approval")), ids(chat));
});

test("AI SDK: a stop", options, async () => {
  const chat = new Chat("ui-stop");
  const running = chat.sendMessage({ text: "Hello" });
  await until(() => chat.text);
  await fetch(`${url}chat/ui-stop/stop`, { method: "POST" });
  await running;
  assert(chat.status === "ready" && !isGreeting(chat.text));
  assert.equal((await Chat.load("ui-stop")).text, chat.text);
});

for (const hasEnded of [false, true]) {
  test(`AI SDK: a reconnect after kill -9, ${hasEnded ? "once the turn has ended" : "at once"}`, options, async () => {
    const chat = new Chat(`ui-kill-${hasEnded}`);
    const broken = chat.sendMessage({ text: "Hello" });
    await until(() => chat.text);
    await kill();
    await broken;
    assert.equal(chat.status, "error");
    await start();
    if (hasEnded) await until(async () => !(await stored(`chat/${chat.id}`)).isBusy);
    await chat.resumeStream();
    assert(chat.status === "ready" && chat.messages.length === 2 && isGreeting(chat.text), chat.text);
  });
}
