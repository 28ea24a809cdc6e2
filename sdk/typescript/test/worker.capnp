# The tests run inside workerd. Their only way out is the mock origin, so no socket is ever opened.
using Workerd = import "/workerd/workerd.capnp";

const config :Workerd.Config = (services = [
  (name = "tests", worker = (
    modules = [
      (name = "worker.cases.js", esModule = embed "worker.cases.js"),
      (name = "decisions.json", json = embed "../../../policy/testdata/decisions.json"),
      .handler, .engine, .wasm,
    ],
    compatibilityDate = "2025-11-17",
    compatibilityFlags = ["nodejs_compat"],
    globalOutbound = "origin",
  )),
  (name = "bench", worker = (
    modules = [(name = "worker.bench.js", esModule = embed "worker.bench.js"), .handler, .engine, .wasm],
    compatibilityDate = "2025-11-17",
    globalOutbound = "origin",
  )),
  (name = "origin", worker = (
    modules = [(name = "worker.origin.js", esModule = embed "worker.origin.js")],
    compatibilityDate = "2025-11-17",
    globalOutbound = "origin",
  )),
]);

const handler :Workerd.Worker.Module = (name = "worker.js", esModule = embed "../dist/worker.js");
const engine :Workerd.Worker.Module = (name = "worker-engine.js", esModule = embed "../dist/worker-engine.js");
const wasm :Workerd.Worker.Module = (name = "policy.wasm", wasm = embed "../dist/policy.wasm");
