// Runs in every document before the page's own scripts. It watches for work that the page has put
// off, and reads the page. The decisions are made in settling.py.
(() => {
  const key = Symbol.for("skitter");
  if (window[key]) return;

  const now = performance.now.bind(performance);
  const MAX_STORAGE = 200_000;
  const MIN_ROWS = 3;
  const UNREAD = new Set(["script", "style", "noscript", "template", "svg"]);
  const FURNITURE = new Set(["nav", "header", "footer", "aside"]);
  const PLACEHOLDER = /^(loading|please wait|fetching)\b/i;

  const timers = new Map(); // id -> when it is due
  let signals = 0; // counts signs of work that has no due time
  let channels = 0; // sockets and workers, which can bring content at any time
  let unanswered = 0; // those of them that have not sent a message yet
  let left = false;

  // A proxy keeps the original's name, length and "[native code]".
  const watch = (owner, name, apply) => {
    if (owner[name]) owner[name] = new Proxy(owner[name], { apply });
  };
  for (const name of ["setTimeout", "setInterval"]) {
    watch(window, name, (start, self, [callback, delay, ...rest]) => {
      const wait = Math.max(0, Number(delay) || 0);
      const run = function (...args) {
        if (name === "setInterval") timers.set(id, now() + wait);
        else timers.delete(id);
        signals++;
        return typeof callback === "function" ? callback.apply(this, args) : (0, eval)(callback);
      };
      const id = start.call(window, run, delay, ...rest);
      timers.set(id, now() + wait);
      return id;
    });
  }
  for (const name of ["clearTimeout", "clearInterval"]) {
    watch(window, name, (clear, self, [id]) => {
      timers.delete(id);
      clear.call(window, id);
    });
  }
  for (const [request, cancel] of [
    ["requestAnimationFrame", "cancelAnimationFrame"],
    ["requestIdleCallback", "cancelIdleCallback"],
  ]) {
    watch(window, request, (start, self, [callback, ...rest]) => {
      const run = (...args) => {
        timers.delete(request + id);
        signals++;
        callback(...args);
      };
      const id = start.call(window, run, ...rest);
      timers.set(request + id, now());
      return id;
    });
    watch(window, cancel, (clear, self, [id]) => {
      timers.delete(request + id);
      clear.call(window, id);
    });
  }
  // React renders in slices that it schedules through a message channel.
  watch(MessagePort.prototype, "postMessage", (post, port, args) => {
    signals++;
    return post.apply(port, args);
  });
  for (const name of ["WebSocket", "EventSource", "Worker"]) {
    window[name] = new Proxy(window[name], {
      construct(...args) {
        const channel = Reflect.construct(...args);
        let answered = false;
        channels++;
        unanswered++;
        for (const event of ["message", "error", "close"]) {
          channel.addEventListener(event, () => {
            if (!answered) unanswered--;
            answered = true;
            signals++;
          });
        }
        return channel;
      },
    });
  }

  function probe() {
    if (left) return null;
    const seen = { text: 0, content: 0, digest: 0, placeholder: false };
    const stack = document.body ? [[document.body, false]] : [];
    while (stack.length) {
      const [parent, inFurniture] = stack.pop();
      for (let node = parent.firstChild; node; node = node.nextSibling) {
        if (node.nodeType === Node.TEXT_NODE) {
          const text = node.data.trim();
          seen.text += text.length;
          seen.digest = (seen.digest * 31 + text.length + (text.charCodeAt(0) | 0)) | 0;
          if (inFurniture || !text) continue;
          if (text.length < 40 && PLACEHOLDER.test(text)) {
            seen.placeholder ||= (parent.host ?? parent).checkVisibility();
          } else seen.content += text.length;
        } else if (node.nodeType === Node.ELEMENT_NODE && !UNREAD.has(node.localName)) {
          const furniture = inFurniture || FURNITURE.has(node.localName);
          seen.digest = (seen.digest + 1) | 0;
          seen.placeholder ||= node.ariaBusy === "true";
          stack.push([node, furniture]);
          if (node.shadowRoot) stack.push([node.shadowRoot, furniture]);
        }
      }
    }
    let due = Infinity;
    for (const time of timers.values()) due = Math.min(due, time - now());
    const refresh = document.querySelector("meta[http-equiv=refresh i][content*=url i]");
    if (refresh) due = Math.min(due, (parseFloat(refresh.content) || 0) * 1000 - now());
    return {
      ...seen,
      document: performance.timeOrigin,
      state: document.readyState,
      next_timer: due === Infinity ? null : Math.max(0, due) / 1000,
      signals,
      channels,
      unanswered,
    };
  }

  // Copies go to a document without a window, where nothing loads and no script runs.
  const inert = document.implementation.createHTMLDocument("");
  const frameMarks = new WeakMap();

  // Says whether a frame is visible, and if so has read() leave this comment in its place.
  function markFrame(element, mark) {
    const visible = element.offsetWidth > 2 && element.offsetHeight > 2;
    if (visible) frameMarks.set(element, mark);
    return visible;
  }

  const goneRows = new WeakMap(); // list -> text -> row

  // Long lists remove the rows that scroll out of sight. From now on, read() puts those back.
  const rowWatcher = new MutationObserver((changes) => {
    for (const { target, removedNodes } of changes) {
      for (const row of removedNodes) {
        const text = row.nodeType === Node.ELEMENT_NODE && row.textContent.trim();
        if (!text || PLACEHOLDER.test(text)) continue;
        if (!goneRows.has(target)) goneRows.set(target, new Map());
        if (!goneRows.get(target).has(text)) goneRows.get(target).set(text, inert.importNode(row, true));
      }
    }
  });
  const keepRows = () => rowWatcher.observe(document, { childList: true, subtree: true });

  // Only where several like them remain, which a clock, a banner or a button does not have.
  function earlierRows(list) {
    if (!goneRows.has(list)) return [];
    const present = [...list.children];
    const texts = new Set(present.map((row) => row.textContent.trim()));
    const isRow = (row) => present.filter((e) => e.localName === row.localName).length >= MIN_ROWS;
    const gone = [...goneRows.get(list)].filter(([text, row]) => !texts.has(text) && isRow(row));
    return gone.length >= MIN_ROWS ? gone.map(([, row]) => row) : [];
  }

  // What the reader sees below a node: shadow roots take the place of their hosts' children, and
  // slots are replaced by what was assigned to them.
  function shownChildren(node) {
    const assigned = node instanceof HTMLSlotElement ? node.assignedNodes() : [];
    if (assigned.length) return assigned;
    return [...earlierRows(node), ...(node.shadowRoot ?? node).childNodes];
  }

  function flatCopy(root) {
    const isPlain = (e) => !e.shadowRoot && !frameMarks.has(e) && !goneRows.has(e);
    const top = inert.importNode(root, [root, ...root.querySelectorAll("*")].every(isPlain));
    const stack = top.firstChild ? [] : [[root, top]];
    while (stack.length) {
      const [source, target] = stack.pop();
      for (const node of shownChildren(source)) {
        if (frameMarks.has(node)) {
          target.appendChild(inert.createElement("div")).append(new Comment(frameMarks.get(node)));
        } else if (node.localName === "frameset") {
          stack.push([node, target.appendChild(inert.createElement("div"))]);
        } else {
          const copy = inert.importNode(node, node.localName === "template");
          stack.push([node, target.appendChild(copy)]);
        }
      }
    }
    return top;
  }

  // The page as HTML, or null for HTML of more than `limit` characters. A frame gives its body.
  function read(limit) {
    const framed = window !== window.top;
    const root = framed ? document.body : document.documentElement;
    if (!root) return { url: location.href, html: "" };
    const copy = flatCopy(root);
    for (const unshown of copy.querySelectorAll(framed ? "noscript, base" : "noscript")) {
      unshown.remove();
    }
    for (const name of framed ? ["href", "src"] : []) {
      for (const element of copy.querySelectorAll(`[${name}]`)) {
        const url = URL.parse(element.getAttribute(name), document.baseURI);
        if (url) element.setAttribute(name, url.href);
      }
    }
    const html = framed ? copy.innerHTML : `<!DOCTYPE html>${copy.outerHTML}`;
    return { url: location.href, html: html.length > limit ? null : html.toWellFormed() };
  }

  // Stops the page and clears what belongs to the tab. Returns what belongs to the session.
  function leave() {
    left = true;
    for (const id of [...timers.keys()]) if (typeof id === "number") clearTimeout(id);
    window.navigation?.addEventListener("navigate", (event) => event.preventDefault());
    window.stop();
    window.name = "";
    if (window.origin === "null") return null;
    sessionStorage.clear();
    const items = Object.entries(localStorage);
    const small = JSON.stringify(items).length <= MAX_STORAGE;
    return small ? { origin: window.origin, items } : null;
  }

  const api = { probe, markFrame, keepRows, read, leave };
  Object.defineProperty(window, key, { value: Object.freeze(api) });
})();
