// The mock origin of every host. http://origin.test/seen returns, and forgets, what it was sent.
const seen = [];

export default {
  async fetch(request) {
    const { method, url } = request;
    if (url === "http://origin.test/seen") return Response.json(seen.splice(0));
    seen.push({ method, url, host: request.headers.get("host"), body: await request.text() });
    const to = new URL(url).searchParams.get("redirect");
    return to ? Response.redirect(to) : new Response("hello");
  },
};
