// Runs `.tflite` files on LiteRT.js for `web.py`, all in one browser. The argument is Chromium's path.
// Requests and answers are lines of JSON, with arrays in base64.
"use strict";

const { readFile } = require("node:fs/promises");
const { createServer } = require("node:http");
const { dirname, extname, join } = require("node:path");
const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");

const TIMEOUT_MS = 100_000;
const FLAGS = [
  // It makes no connection of its own.
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-quic",
  "--disable-sync",
  "--no-first-run",
  // WebGPU in software gives every machine the same device.
  "--enable-unsafe-swiftshader",
  "--enable-unsafe-webgpu",
  "--use-webgpu-adapter=swiftshader",
];
const MEDIA_TYPES = { ".js": "text/javascript", ".wasm": "application/wasm" };
const PACKAGES = "/node_modules/@litertjs/";
const packages = join(dirname(require.resolve("@litertjs/core")), "../..");
const imports = Object.fromEntries(
  ["core", "wasm-utils"].map((name) => [`@litertjs/${name}`, `${PACKAGES}${name}/dist/index.js`]),
);
const INDEX = `<!doctype html><script type="importmap">${JSON.stringify({ imports })}</script>`;

// The paths of the current request's files, by their names on the server.
let files = {};

async function serve({ url }, response) {
  const { pathname } = new URL(url, "http://localhost");
  if (pathname === "/") return response.writeHead(200, { "content-type": "text/html" }).end(INDEX);
  const inPackage = pathname.startsWith(PACKAGES) && join(packages, pathname.slice(PACKAGES.length));
  try {
    const body = await readFile(inPackage || files[pathname.slice(1)]);
    const type = MEDIA_TYPES[extname(pathname)] ?? "application/octet-stream";
    response.writeHead(200, { "content-type": type, "cache-control": "no-store" }).end(body);
  } catch {
    response.writeHead(404).end();
  }
}

// In the page. Wasm gets the default build. WebGPU needs JSPI to leave operators to the CPU.
async function runModel({ accelerator, calls, folder }) {
  const lite = await import("@litertjs/core");
  window.started ??= lite.loadLiteRt(folder, { jspi: accelerator === "webgpu" });
  await window.started;
  const device = accelerator === "webgpu" ? lite.getWebGpuDevice() : null;
  device?.pushErrorScope("validation");
  const model = await lite.loadAndCompile("/model.tflite", { accelerator });
  const arrays = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };
  const outputs = [];
  for (const [key, given] of calls) {
    const [inputs, results] = [{}, {}];
    for (const [name, { dtype, shape, data }] of Object.entries(given)) {
      inputs[name] = new lite.Tensor(new arrays[dtype](Uint8Array.fromBase64(data).buffer), shape);
    }
    for (const [name, tensor] of Object.entries(await model.run(key, inputs))) {
      const { buffer, byteOffset, byteLength } = await tensor.data();
      const data = new Uint8Array(buffer, byteOffset, byteLength).toBase64();
      results[name] = { dtype: tensor.type.dtype, shape: [...tensor.type.layout.dimensions], data };
      tensor.delete();
    }
    Object.values(inputs).forEach((tensor) => tensor.delete());
    outputs.push(results);
  }
  const wholly = model.isFullyAccelerated;
  model.delete();
  // A shader that does not compile throws nothing.
  const invalid = await device?.popErrorScope();
  if (invalid) throw new Error(invalid.message);
  return { outputs, wholly };
}

// In the page.
async function runScript() {
  await import("/script.js");
  return {};
}

async function main() {
  const server = createServer(serve);
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const browser = await chromium.launch({ executablePath: process.argv[2], args: FLAGS });
  // One page for each accelerator, until a failure leaves it in doubt.
  const pages = new Map();
  for await (const line of createInterface({ input: process.stdin })) {
    const { accelerator, calls, ...request } = JSON.parse(line);
    files = request.files;
    if (!pages.has(accelerator)) {
      pages.set(accelerator, await browser.newPage());
      await pages.get(accelerator).goto(`http://127.0.0.1:${server.address().port}/`);
    }
    const [page, log] = [pages.get(accelerator), []];
    page.removeAllListeners("console");
    page.on("console", (message) => log.push(message.text()));
    const watchdog = setTimeout(() => page.close(), TIMEOUT_MS);
    const answer = await page
      .evaluate(calls ? runModel : runScript, { accelerator, calls, folder: `${PACKAGES}core/wasm/` })
      .catch((error) => ({ error: error.message }));
    clearTimeout(watchdog);
    if (answer.error || !calls) {
      pages.delete(accelerator);
      await page.close();
    }
    console.log(JSON.stringify({ ...answer, log: log.join("\n") }));
  }
  await browser.close();
  server.close();
}

main();
