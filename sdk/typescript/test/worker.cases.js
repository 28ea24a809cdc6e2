import assert from "node:assert/strict";
import groups from "./decisions.json";
import { outbound, PolicyError } from "./worker.js";

const seen = async () => (await fetch("http://origin.test/seen")).json();

// Made in the global scope, where a Worker may do least.
const dev = outbound("allow: [dev, gh]");

/** The request for a vector, if HTTP can express it: 'METHOD URL', or a host on a TCP port. */
function requestFor(target) {
  const [method, url] = target.split(" ");
  if (url) {
    const git = url.endsWith("git-upload-pack") ? { "content-type": "application/x-git-upload-pack-request" } : {};
    return new Request(url, { method, headers: git });
  }
  if (target.startsWith("dns:") || target.endsWith("/udp")) return null;
  return new Request(`${target.endsWith(":80") ? "http" : "https"}://${target}/`);
}

export const vectors = {
  async test() {
    let count = 0;
    for (const { name, policy, config, flags, cases } of groups) {
      for (const [target, want, address] of cases) {
        const request = requestFor(target);
        if (flags || address || !request) continue;
        count++;
        if (want === "invalid") {
          assert.throws(() => outbound(policy, { config }), PolicyError, name);
          continue;
        }
        const decisions = [];
        const response = await outbound(policy, { config, onDecision: (d) => decisions.push(d.reason) })(request);
        const got = [decisions, response.status, (await seen()).length];
        const outcome = want === "allowed" ? [200, 1] : [403, 0];
        assert.deepEqual(got, [[want], ...outcome], `${name}: ${target}: ${got}`);
      }
    }
    assert.ok(count > 150);
    console.log(`${count} vectors passed`);
  },
};

export const refusals = {
  async test() {
    const response = await dev(new Request("http://example.com/"));
    const message = "example.com:80 is not allowed by the network policy";
    assert.deepEqual(await response.json(), { error: { code: "permission_denied", message } });
    const push = new Request("https://github.com/a/b/info/refs?service=git-receive-pack", {
      headers: { "user-agent": "git/2.47" },
    });
    assert.match(await (await dev(push)).text(), /^github.com is read-only/);
    for (const url of ["http://2130706433/", "http://[::ffff:10.0.0.1]/", "https://a..pypi.org/", "ftp://pypi.org/"]) {
      assert.equal((await outbound({ allow: ["*"] })(new Request(url))).status, 403, url);
    }
    assert.deepEqual(await seen(), []);
    assert.throws(() => outbound("allow: [pipy]"), { message: 'policy:1: "pipy" is not a rule set', hint: /pypi/ });
    assert.equal((await outbound(undefined)(new Request("https://pypi.org/"))).status, 403);
  },
};

export const redirects = {
  async test() {
    const first = new Request("https://pypi.org/?redirect=https://other.test/", { redirect: "follow" });
    const next = new Request((await dev(first)).headers.get("location"));
    assert.equal((await dev(next)).status, 403);
    assert.equal((await seen()).length, 1);
    assert.equal((await outbound({ allow: ["other.test"] })(next)).status, 200);
    assert.equal((await seen())[0].url, "https://other.test/");
  },
};

export const hostHeader = {
  async test() {
    await dev(new Request("https://codeload.github.com/", { headers: { host: "github.com" } }));
    assert.notEqual((await seen())[0].host, "github.com");
  },
};

export const bodies = {
  async test() {
    const post = async (url, body, more) => {
      const headers = { "content-type": "application/json", ...more };
      return (await dev(new Request(url, { method: "POST", headers, body }))).status;
    };
    const graphql = "https://api.github.com/graphql";
    const query = '{"query":"{ a(b: \\"é\\") }"}';
    const endless = new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(65536).fill(32)) });
    for (const body of ['{"query":"mutation { a }"}', query + " ".repeat(1 << 20), endless, null]) {
      assert.equal(await post(graphql, body), 403);
    }
    assert.equal(await post(graphql, query, { "content-encoding": "br" }), 403);
    assert.equal(await post("https://github.com/a/b.git/info/lfs/objects/batch", '{"operation":"upload"}'), 403);
    assert.deepEqual(await seen(), []);

    const large = "x".repeat(4 << 20);
    assert.equal(await post(graphql, query), 200);
    assert.equal(await post("https://pypi.org/", new Blob([large]).stream()), 200);
    const [judged, streamed] = await seen();
    assert.ok(judged.body === query && streamed.body === large);
  },
};

export const manyPolicies = {
  async test() {
    const fetch = async () => new Response();
    const handlers = Array.from({ length: 300 }, (_, i) => outbound({ allow: [`h${i}.test`] }, { fetch }));
    for (const [i, handler] of handlers.entries()) {
      if (i % 50 === 0) assert.throws(() => outbound({ allow: [`unknown${i}`] }), PolicyError);
      assert.equal((await handler(new Request(`https://h${i}.test/`))).status, 200);
      assert.equal((await handler(new Request(`https://h${(i + 256) % 300}.test/`))).status, 403);
    }
  },
};
