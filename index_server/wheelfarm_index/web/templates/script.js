// The pages work without this. It makes the picker answer at once, and adds the copy buttons.
for (const picker of document.querySelectorAll("form.picker")) {
  picker.querySelector("button[type=submit]").remove();
  picker.addEventListener("change", (event) => event.target.name === "tool" || picker.submit());
}

for (const tabs of document.querySelectorAll(".tabs")) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "copy" });
  button.textContent = "Copy";
  button.addEventListener("click", async () => {
    const lines = tabs.querySelector("input:checked + label + pre");
    try {
      await navigator.clipboard.writeText(lines.textContent);
      button.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages served over plain HTTP.
      getSelection().selectAllChildren(lines);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  tabs.append(button);
}

for (const log of document.querySelectorAll("pre.log")) log.scrollTop = log.scrollHeight;
