// Keeps the progress page current. The page is complete without it.
"use strict";
{
  const BUSY_MS = 1000;
  const IDLE_MS = 3000;
  // The pulse reads only the history. The board measures every table, so it is asked for rarely.
  const BUSY_BOARD_MS = 10000;
  const IDLE_BOARD_MS = 60000;
  const TIMEOUT_MS = 20000;

  const page = document.getElementById("retention");
  const stale = document.getElementById("retention-stale");
  const board = () => document.getElementById("retention-board");
  const isBusy = () => board().hasAttribute("data-active");
  let boardAt = Date.now();
  let pressing = false;

  async function get(url) {
    // A redirect is the login page: the session has ended.
    const response = await fetch(url, { redirect: "error", signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(`${url}: ${response.status}`);
    return response;
  }

  function showProgress(tables) {
    for (const row of board().querySelectorAll("[data-run]")) {
      const live = tables[row.dataset.run];
      if (!live) continue;
      const bar = row.querySelector("progress");
      if (live.fraction) bar.value = live.fraction;
      else bar.removeAttribute("value");
      row.querySelector(".live span").textContent = live.text;
      if (live.backlog) row.querySelector(".backlog span").textContent = live.backlog;
    }
  }

  async function replaceBoard() {
    const html = await (await get(page.dataset.board)).text();
    // Replacing a button that is being pressed would swallow the click.
    if (pressing) return;
    const next = new DOMParser().parseFromString(html, "text/html").getElementById("retention-board");
    const focused = board().contains(document.activeElement) && document.activeElement.outerHTML;
    for (const open of board().querySelectorAll("details[open]")) {
      next.querySelector(`#${CSS.escape(open.closest("tbody").id)} details`)?.setAttribute("open", "");
    }
    board().replaceWith(next);
    [...next.querySelectorAll("a, button")].find((each) => each.outerHTML === focused)?.focus({ preventScroll: true });
    boardAt = Date.now();
  }

  async function poll() {
    if (!document.hidden) {
      try {
        const pulse = await (await get(page.dataset.pulse)).json();
        showProgress(pulse.tables);
        const isOld = Date.now() - boardAt > (isBusy() ? BUSY_BOARD_MS : IDLE_BOARD_MS);
        const isReading = !getSelection().isCollapsed;
        if (pulse.signature !== board().dataset.signature || (isOld && !isReading)) await replaceBoard();
        stale.hidden = true;
      } catch {
        stale.hidden = false;
      }
    }
    setTimeout(poll, isBusy() ? BUSY_MS : IDLE_MS);
  }

  page.addEventListener("pointerdown", (event) => (pressing = event.button === 0));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (pressing = false));
  setTimeout(poll, BUSY_MS);
}
