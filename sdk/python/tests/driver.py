"""Does the steps of the scenario in e2e/sdk_test.go: a JSON line in, a JSON line out."""

import asyncio
import inspect
import json
import sys

import postern

ASYNC = sys.argv[1] == "async"


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def close(thing):
    await done(thing.aclose() if ASYNC else thing.close())


def describe(info):
    return {"name": info.name, "network": info.network, "effective": [r.rule for r in info.effective]}


async def echo(box, port, size):
    stream, sent, back = await done(box.connect(port)), bytes(range(256)) * (size // 256), b""
    await done(stream.write(sent))
    while data := await done(stream.read()):
        back += data
    await close(stream)
    return back == sent


async def fetch(box, port):
    http = box.http(port, timeout=90)
    bodies = [(await done(http.post(path, content=b"hello"))).text for path in ("/a", "/b?c")]
    await close(http)
    return bodies


async def refusals(box, count):
    events = box.events(refused=True)
    found = [await anext(events) if ASYNC else next(events) for _ in range(count)]
    await close(events)
    return [e.host for e in found if e.time.year > 2000]


async def step(node, op, name=None, rules=None, to=None, port=None, size=None, revision=None, **_):
    if op == "create":
        return describe((await done(node.create(name, network=rules))).info)
    if op == "list":
        return [box.name for box in await done(node.sandboxes())]
    box = await done(node.get(name))
    match op:
        case "get":
            return describe(box.info)
        case "merge" | "replace":
            return describe(await done(box.update_network(rules, replace=op == "replace", if_revision=revision)))
        case "revoke":
            return describe(await done(box.revoke(rules)))
        case "fork":
            return describe((await done(box.fork(to, network=rules))).info)
        case "drain":
            return await done(box.drain())
        case "remove":
            return await done(box.remove())
        case "blocked":
            return [{"host": h.host, "count": h.count, "allow": h.allow} for h in (await done(box.blocked())).hosts]
        case "events":
            return await refusals(box, size)
        case "connect":
            return await echo(box, port, size)
        case "http":
            return await fetch(box, port)


async def main():
    for line in sys.stdin:
        order = json.loads(line)
        try:
            node = (postern.AsyncClient if ASYNC else postern.Client)(order.get("address"), token=order.get("token"))
            answer = await step(node, **order)
            await close(node)
        except postern.PosternError as error:
            answer = "UnreachableError" if isinstance(error, postern.UnreachableError) else type(error).__name__
        print(json.dumps(answer), flush=True)


asyncio.run(main())
