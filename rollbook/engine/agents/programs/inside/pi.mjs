// A pi extension, written against pi 1.10.0: it gives pi the gateway and the task, and reports pi's settings.
import { readFileSync, writeSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { VERSION } from "@earendil-works/pi-coding-agent";

const env = process.env;
const read = (path) => JSON.parse(readFileSync(path, "utf8"));
const report = (fields) => writeSync(2, `${env.ROLLBOOK_MARK}${JSON.stringify(fields)}\n`);
const MCP_PATIENCE_MS = 120_000;

// Without a sandbox, each episode has a folder of another name, and no two would have the same system prompt.
function withSteadyFolder(system) {
  if (process.cwd() === "/workspace" || typeof system.content !== "string") return system;
  return { ...system, content: system.content.replace(`<cwd>\n${process.cwd()}\n</cwd>`, "<cwd>\n.\n</cwd>") };
}

export default function (pi) {
  const served = env.ROLLBOOK_MCP_URL ? read(`${env.ROLLBOOK_FOLDER}/mcp-tools.json`) : [];
  const messages = read(env.ROLLBOOK_MESSAGES_FILE);
  const prompt = messages.at(-1).content;
  const earlier = messages.slice(messages[0].role === "system" ? 1 : 0, -1);

  pi.registerProvider("rollbook", {
    baseUrl: `${env.ROLLBOOK_GATEWAY_URL}/v1`,
    apiKey: "$ROLLBOOK_GATEWAY_KEY",
    api: "openai-completions",
    models: [
      {
        id: env.ROLLBOOK_MODEL,
        name: env.ROLLBOOK_MODEL,
        reasoning: false,
        input: ["text"],
        cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
        contextWindow: Number(env.ROLLBOOK_CONTEXT_WINDOW),
        maxTokens: Number(env.ROLLBOOK_MAX_TOKENS),
      },
    ],
  });
  if (served.length) {
    const headers = { Authorization: "Bearer ${ROLLBOOK_MCP_TOKEN}" };
    pi.registerMcpServer("rollbook", { url: env.ROLLBOOK_MCP_URL, headers, exposure: "direct" });
  }

  // The task comes this way because pi trims its input, and takes a leading -, @ or / for something else.
  pi.on("input", async (_, context) => {
    report({ settings: { version: VERSION, context_window: context.model.contextWindow, settings: pi.getSettings() } });
    if (env.ROLLBOOK_TRIAL) return { action: "handled" };
    // pi itself would wait ten seconds, and then go on without them.
    const deadline = Date.now() + MCP_PATIENCE_MS;
    while (!served.every((name) => pi.getActiveTools().includes(name))) {
      if (Date.now() > deadline) {
        report({ error: "its MCP tools did not appear" });
        return { action: "handled" };
      }
      await pause(10);
    }
    return { action: "transform", text: prompt };
  });

  pi.on("before_provider_request", ({ payload }) => {
    const [system, ...rest] = payload.messages;
    // Until compaction has replaced the task with a summary.
    const before = rest[0]?.content?.[0]?.text === prompt ? earlier : [];
    return { ...payload, messages: [withSteadyFolder(system), ...before, ...rest] };
  });

  // pi exits with 0 after an error.
  pi.on("message_end", ({ message }) => {
    if (message.role === "assistant") {
      report({ error: message.stopReason === "error" ? String(message.errorMessage).slice(0, 500) : null });
    }
  });
}
