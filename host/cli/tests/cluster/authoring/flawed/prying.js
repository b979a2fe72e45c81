// Tries what a policy may not do, and prints what it got.

export const scoring = {
  filter: () => true,
  score() {
    throw new RangeError("no score");
  },
};

export const setup = {
  describe: () => ({
    name: "prying",
    version: "1",
    description: "",
    settings: [{ name: "port", default: "0", description: "A port on loopback that is listened on." }],
    dependsOn: "task",
  }),
  async configure(json) {
    const { port } = JSON.parse(json);
    if (!port) return;
    const fetched = await fetch(`http://127.0.0.1:${port}/`).then(() => "done", () => "refused");
    await new Promise((resolve) => setTimeout(resolve, 86_400_000));
    throw `fetch=${fetched} time=${Date.now()} random=${Math.random()}`;
  },
};
