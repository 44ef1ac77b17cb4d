// Turns each stub on the page into buttons, an editor, or directions to the notebook.
"use strict";

{
  const { page, numpy, stubs } = JSON.parse(document.getElementById("solve-data").textContent);
  const here = document.currentScript.src;
  const help = new URL("../book/running.html#solving-on-the-page", here);
  const canRun = location.protocol !== "file:";
  const INDENT = "    ";

  // Text goes in as text nodes, never as markup.
  function element(tag, properties = {}, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  const button = (label, onclick) => element("button", { type: "button", onclick }, label);

  // Saved work: one entry for each exercise, so that two tabs do not overwrite each other.
  const unsaved = new Map(); // all there is, if the browser refuses to store

  function load(name) {
    try {
      return unsaved.get(name) ?? JSON.parse(localStorage.getItem(`e2e:${page}:${name}`)) ?? {};
    } catch {
      return {};
    }
  }

  function save(name, entry) {
    try {
      localStorage.setItem(`e2e:${page}:${name}`, JSON.stringify(entry));
      unsaved.delete(name);
    } catch {
      unsaved.set(name, entry);
    }
    showProgress();
  }

  function showProgress() {
    const verdicts = stubs.flatMap((stub) => [
      ...Object.entries(stub.choices).map(([key, letters]) => letters[load(key).letter]),
      ...(stub.parcel && canRun ? stub.coded.map((key) => load(stub.coded[0]).verdicts?.[key]) : []),
    ]);
    const solved = verdicts.filter((verdict) => verdict?.status === "correct").length;
    const warning = unsaved.size ? ". This browser is not saving your work." : "";
    for (const line of document.querySelectorAll(".solve-progress")) {
      line.textContent = `${solved} of ${verdicts.length} solved on this page${warning}`;
    }
  }

  function verdictLine({ status, feedback }) {
    const heading = element("strong", {}, `${status[0].toUpperCase()}${status.slice(1)}.`);
    const line = element("div", { className: "solve-verdict" }, heading, ` ${feedback}`);
    line.dataset.status = status;
    return line;
  }

  const progress = () => element("span", { className: "solve-progress" });

  function multipleChoice(key, verdicts) {
    const result = element("div", { role: "status" });
    const row = element("div", { className: "solve-row", role: "group", ariaLabel: "Your choice" });
    const show = () => {
      const chosen = load(key).letter;
      for (const each of row.querySelectorAll("button")) each.ariaPressed = each.value === chosen;
      result.replaceChildren(...(verdicts[chosen] ? [verdictLine(verdicts[chosen])] : []));
    };
    for (const letter of Object.keys(verdicts)) {
      const choose = () => {
        save(key, { letter });
        show();
      };
      row.append(Object.assign(button(`(${letter})`, choose), { value: letter }));
    }
    row.append(progress());
    show();
    const box = element("div", { className: "solve-choice" }, row, result);
    box.dataset.key = key;
    return box;
  }

  // One Python serves the page. It starts at the first check, and again after a stop.
  let worker = null;
  let stopRunning = null;

  function runPython(parcel, code, onStarted) {
    stopRunning?.();
    return new Promise((resolve) => {
      const finish = (result) => {
        stopRunning = null;
        resolve(result);
      };
      const abandon = (notice) => {
        worker.terminate();
        worker = null;
        finish({ notice });
      };
      const fail = (started, cause) =>
        abandon(
          started
            ? { status: "error", feedback: `Python gave up: ${cause}` }
            : { status: "error", feedback: `Python did not load: ${cause}. Try again, or use the notebook.` },
        );
      worker ??= new Worker(new URL("solve-worker.js", here), { type: "module" });
      stopRunning = () => abandon({ status: "stopped", feedback: "Your code is kept." });
      worker.onerror = () => fail(false, "its files could not be fetched");
      worker.onmessage = ({ data: { started, result, failure } }) => {
        if (result) finish(result);
        else if (failure !== undefined) fail(started, failure);
        else onStarted();
      };
      worker.postMessage({ numpy, parcel, code });
    });
  }

  function codeArea(check) {
    const area = element("textarea", { ariaLabel: "Your answer, in Python", spellcheck: false });
    for (const aid of ["wrap", "autocapitalize", "autocomplete", "autocorrect"]) {
      area.setAttribute(aid, "off");
    }
    // Unlike setting the value, this can be undone.
    const type = (text) => document.execCommand(text ? "insertText" : "delete", false, text);
    const lineStart = () => area.value.slice(0, area.selectionStart).lastIndexOf("\n") + 1;

    function indent(outwards) {
      const [start, from, to] = [lineStart(), area.selectionStart, area.selectionEnd];
      if (from === to && !outwards) return type(INDENT);
      const lines = area.value.slice(start, to);
      const moved = outwards ? lines.replace(/^ {1,4}/gm, "") : lines.replace(/^(?=.)/gm, INDENT);
      if (moved === lines) return;
      area.selectionStart = start;
      type(moved);
      if (from < to) area.selectionStart = start;
    }

    // Someone who is only tabbing through the page must not be caught here.
    let editing = false;
    area.addEventListener("blur", () => (editing = false));
    area.addEventListener("click", () => (editing = true));
    area.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey || event.shiftKey)) {
        event.preventDefault();
        check();
      } else if (event.key === "Tab" && editing) {
        event.preventDefault();
        indent(event.shiftKey);
      } else if (!["Tab", "Shift"].includes(event.key)) {
        editing = event.key !== "Escape";
      }
    });
    // Not keydown, which a phone's keyboard does not send reliably.
    area.addEventListener("beforeinput", (event) => {
      if (event.inputType !== "insertLineBreak") return;
      event.preventDefault();
      const line = area.value.slice(lineStart(), area.selectionStart);
      type(`\n${line.match(/^ */)[0]}${line.trimEnd().endsWith(":") ? INDENT : ""}`);
    });
    return area;
  }

  function editor(stub) {
    const name = stub.coded[0];
    const area = codeArea(check);
    const result = element("div", { role: "status" });
    const checkButton = button("Check", () => (running ? stopRunning() : check()));
    let running = false;

    const say = (text) => result.replaceChildren(element("div", { className: "solve-note" }, text));
    const fit = () => (area.rows = area.value.split("\n").length + 1);

    function show({ printed, verdicts = {}, notice }) {
      // A choice left blank in the code is answered with its buttons.
      const shown = Object.entries(verdicts).filter(
        ([key, { status }]) => stub.coded.includes(key) || ["correct", "not yet"].includes(status),
      );
      const label = (key) => (shown.length > 1 ? [element("div", { className: "solve-note" }, key)] : []);
      result.replaceChildren(
        ...(printed ? [element("pre", { className: "solve-printed", tabIndex: 0 }, printed)] : []),
        ...shown.flatMap(([key, verdict]) => [...label(key), verdictLine(verdict)]),
        ...(notice ? [verdictLine(notice)] : []),
      );
    }

    async function check() {
      if (running) return;
      const code = area.value;
      save(name, { code });
      [running, checkButton.textContent] = [true, "Stop"];
      say("Starting Python. The first time, this loads 19 MB from this site.");
      const outcome = await runPython(stub.parcel, code, () => say("Running…"));
      [running, checkButton.textContent] = [false, "Check"];
      if (area.value === code) save(name, { code, verdicts: outcome.verdicts });
      show(outcome);
    }

    function changed() {
      save(name, { code: area.value }); // a verdict belongs to the code that earned it
      result.querySelector("[data-status=correct]")?.remove();
      fit();
    }

    function startAgain() {
      if (area.value === stub.code || !confirm("Discard your code for this exercise?")) return;
      area.value = stub.code;
      changed();
      show({});
    }

    function restore() {
      area.value = load(name).code ?? stub.code;
      fit();
      show(load(name));
    }

    restore();
    area.addEventListener("input", changed);
    addEventListener("storage", ({ key }) => key === `e2e:${page}:${name}` && restore());
    checkButton.className = "solve-check";
    const row = element("div", { className: "solve-row" }, checkButton, button("Start again", startAgain), progress());
    const keys = element("span", { className: "solve-keys" }, " Ctrl+Enter checks. Esc, then Tab, leaves the editor.");
    const note = element("div", { className: "solve-note" }, "Runs in your browser, with NumPy as np.", keys);
    const box = element("div", { className: "solve-editor" }, area, note, row, result);
    box.dataset.key = name;
    return box;
  }

  function directions(stub) {
    const link = (text) => element("a", { href: help }, text);
    const needed = stub.needs.includes("torch") ? "PyTorch" : "more than NumPy";
    const words = stub.parcel
      ? ["A page opened as a file cannot run Python. To answer here, run ", element("code", {}, "e2e serve"),
         " and open the address that it prints, or ", link("work in the notebook"), "."]
      : [`This exercise needs ${needed}, so it is checked in the notebook. The download button at ` +
         "the top of the page gives you that; ", link("here is how to run it"), "."];
    return element("div", { className: "solve-note solve-directions" }, ...words);
  }

  document.querySelectorAll("article .cell.tag_stub").forEach((cell, number) => {
    const stub = stubs[number];
    const parts = Object.entries(stub.choices).map((choice) => multipleChoice(...choice));
    const runsHere = stub.parcel && canRun;
    if (stub.coded.length) parts.push(runsHere ? editor(stub) : directions(stub));
    if (!parts.length) return;
    cell.classList.toggle("solve-replaced", Boolean(runsHere) || !stub.coded.length);
    cell.after(element("div", { className: "solve noprint" }, ...parts));
  });
  showProgress();
}
