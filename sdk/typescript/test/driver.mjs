// Does the steps of the scenario in e2e/sdk_test.go: a JSON line in, a JSON line out.
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { Postern, PosternError } from "@postern-sh/postern";

const describe = ({ name, network, effective = [] }) => ({ name, network, effective: effective.map((r) => r.rule) });

async function echo(box, port, size) {
  const sent = Buffer.from(Array.from({ length: size }, (_, i) => i));
  const stream = await box.connect(port);
  stream.write(sent);
  return sent.equals(await buffer(stream));
}

async function post(box, port) {
  const http = box.http(port);
  const bodies = [];
  for (const path of ["/a", "/b?c"]) bodies.push(await (await http(path, { method: "POST", body: "hello" })).text());
  return bodies;
}

async function refusals(box, count) {
  const hosts = [];
  for await (const event of box.events({ refused: true })) if (hosts.push(event.host) === count) return hosts;
}

async function step(node, { op, name, rules, to, port, size, revision }) {
  if (op === "create") return describe((await node.create({ name, network: rules })).info);
  if (op === "list") return (await node.sandboxes()).map((box) => box.name);
  const box = await node.get(name);
  const update = async () =>
    describe(await box.updateNetwork(rules, { replace: op === "replace", ifRevision: revision }));
  return {
    get: () => describe(box.info),
    merge: update,
    replace: update,
    revoke: async () => describe(await box.revoke(rules)),
    fork: async () => describe((await box.fork({ name: to, network: rules })).info),
    drain: () => box.drain(),
    remove: () => box.remove(),
    blocked: async () => (await box.blocked()).hosts.map(({ host, count, allow }) => ({ host, count, allow })),
    events: () => refusals(box, size),
    connect: () => echo(box, port, size),
    http: () => post(box, port),
  }[op]();
}

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  try {
    const node = new Postern({ address: order.address, token: order.token });
    console.log(JSON.stringify((await step(node, order)) ?? null));
    await node.close();
  } catch (error) {
    if (!(error instanceof PosternError)) throw error;
    console.log(JSON.stringify(error.name));
  }
}
