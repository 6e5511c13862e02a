// Keeps each part with a `data-from` current, and sends what the buttons ask for.
const answer = document.getElementById("answer");
const trouble = document.getElementById("trouble");

function replace(part, html) {
  const each = (selector) => [...part.querySelectorAll(selector)];
  const open = each("details[open] > summary").map((summary) => summary.textContent);
  const place = (header) => `${header.closest("table").className} ${header.textContent}`;
  const sorted = new Map(each("th[aria-sort]").map((th) => [place(th), th.ariaSort]));
  const scrolled = each(".scroll").reverse().map((box) => [box.className + box.firstElementChild?.className, box.scrollLeft, box.scrollTop]);
  // Until the new pictures are drawn, the page would be shorter and jump.
  part.style.minHeight = `${part.offsetHeight}px`;
  part.innerHTML = html;
  Promise.allSettled(each("img").map((image) => image.decode())).then(() => (part.style.minHeight = ""));
  makeSortable(part);
  for (const summary of each("summary")) summary.parentElement.open = open.includes(summary.textContent);
  for (const header of each("th")) if (sorted.has(place(header))) sortBy(header, sorted.get(place(header)));
  for (const [kind, left, top] of scrolled)
    each(".scroll").find((box) => box.className + box.firstElementChild?.className === kind)?.scrollTo(left, top);
}

async function follow(part) {
  for (let version = ""; ; ) {
    const began = performance.now();
    try {
      if (!document.hidden) {
        const response = await fetch(`${part.dataset.from}?version=${encodeURIComponent(version)}`);
        if (!response.ok) throw new Error(await response.text());
        const html = await response.text();
        const isInUse = part.querySelector(":active") || (!getSelection().isCollapsed && part.contains(getSelection().anchorNode));
        if (response.status === 200 && !isInUse) {
          replace(part, html);
          version = response.headers.get("Version") ?? "";
        }
        trouble.textContent = "";
      }
    } catch (error) {
      trouble.textContent = `This page is not current: ${error instanceof TypeError ? "trocar ui does not answer." : error.message}`;
    }
    // A large sweep is drawn less often, as the trials need the processor.
    await new Promise((wake) => setTimeout(wake, Math.max(2000, 4 * (performance.now() - began))));
  }
}
document.querySelectorAll("[data-from]").forEach(follow);

async function ask(button, words = "") {
  const { kind, trial, confirm: question } = button.dataset;
  if (question && !confirm(question)) return false;
  button.disabled = true;
  answer.textContent = "Asking…";
  try {
    const response = await fetch("requests", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ kind, words, trial: trial ? Number(trial) : null }),
    });
    answer.textContent = await response.text();
    return response.ok;
  } catch {
    answer.textContent = "trocar ui does not answer.";
  } finally {
    button.disabled = false;
  }
}
document.addEventListener("click", async (event) => {
  if (event.target === answer) answer.textContent = "";
  const button = event.target.closest("button[data-kind]");
  if (!button) return;
  event.preventDefault();
  if (await ask(button, button.form?.elements.words.value)) button.form?.reset();
});
