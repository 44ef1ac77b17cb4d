// Runs a reader's code away from the page, which can therefore always stop it.

const folder = new URL("solve/", import.meta.url);
let starting = null;

async function bytes(name) {
  const response = await fetch(new URL(name, folder), { cache: "no-cache" });
  if (!response.ok) throw new Error(`${name} is missing from this site`);
  return new Uint8Array(await response.arrayBuffer());
}

async function start(numpy) {
  const [wheel, judge] = await Promise.all([bytes(numpy), bytes("judge.zip")]);
  const { loadPyodide } = await import(new URL("pyodide.mjs", folder));
  const python = await loadPyodide({ indexURL: folder.href });
  python.unpackArchive(wheel, "wheel");
  python.unpackArchive(judge, "zip");
  const { run } = python.pyimport("e2e_lib.course.grader.in_browser");
  return (parcel, code) => JSON.parse(run(python.toPy(parcel), code));
}

onmessage = async ({ data: { numpy, parcel, code } }) => {
  let started = false;
  try {
    const [run, exercises] = await Promise.all([(starting ??= start(numpy)), bytes(parcel)]);
    started = true;
    postMessage({ started });
    postMessage({ result: run(exercises, code) });
  } catch (error) {
    postMessage({ started, failure: String(error.message ?? error).trim().split("\n").at(-1) });
  }
};
