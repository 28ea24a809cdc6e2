import { outbound } from "./worker.js";

const response = new Response();
const fetch = async () => response;

async function medianMicroseconds(handler, url) {
  const request = new Request(url, { headers: { accept: "*/*", "user-agent": "curl" } });
  const rounds = [];
  for (let round = 0; round < 15; round++) {
    const start = performance.now();
    for (let i = 0; i < 2000; i++) await handler(request);
    rounds.push((performance.now() - start) / 2);
  }
  return rounds.sort((a, b) => a - b)[7].toFixed(0);
}

export const decisions = {
  async test() {
    for (const [name, allow] of [
      ["dev", ["dev"]],
      ["10,000 rules", ["dev", ...Array.from({ length: 10_000 }, (_, i) => `host${i}.test`)]],
    ]) {
      const start = performance.now();
      const handler = outbound({ allow }, { fetch });
      const load = (performance.now() - start).toFixed(0);
      const allowed = await medianMicroseconds(handler, "https://github.com/acme/app");
      const refused = await medianMicroseconds(handler, "https://other.test/");
      console.log(`${name}: loads in ${load} ms; allows in ${allowed} µs, refuses in ${refused} µs`);
    }
  },
};
