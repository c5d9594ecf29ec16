// speedscope.js FILE: opens folded stacks in speedscope, and prints its table of functions.

import { ROOT, visit, withPage } from "./browser.js";

await withPage(async (page) => {
  await visit(page, `${ROOT}/node_modules/speedscope/dist/release`);
  await page.setInputFiles("input[type=file]", process.argv[2]);
  await page.getByText("Sandwich").click();
  await page.locator("tbody tr, table tr").nth(1).waitFor();
  console.log((await page.locator("tr").allInnerTexts()).map((row) => row.replace(/\s+/g, " ").trim()).join("\n"));
});
