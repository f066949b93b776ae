import { chromium } from "playwright-core";

/** Starts the system's own Chromium, so that nothing is downloaded. */
export function launch() {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
}
