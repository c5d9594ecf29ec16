// Starts the machine's Chromium, with nothing to say to the network.

import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const ROOT = fileURLToPath(new URL("../../../..", import.meta.url));

export async function withPage(use) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-background-networking", "--disable-quic"],
  });
  try {
    const page = await browser.newPage({ viewport: { width: 1300, height: 900 } });
    page.setDefaultTimeout(120_000);
    await use(page);
  } finally {
    await browser.close();
  }
}

/** Shows a folder's files to the page as a site, with no server, and refuses all else. */
export async function visit(page, folder) {
  await page.route("**", (route) => {
    const { host, pathname } = new URL(route.request().url());
    const path = folder + (pathname === "/" ? "/index.html" : pathname);
    return host === "localhost" ? route.fulfill({ path }).catch(() => route.abort()) : route.abort();
  });
  await page.goto("http://localhost/");
}
