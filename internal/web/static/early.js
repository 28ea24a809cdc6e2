// Runs before the first paint.

// The key that changes need arrives once, in the address that sign-in leads to.
if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
}

// A chosen theme is applied at once, so that the other does not flash.
{
  const root = document.documentElement;
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  if (localStorage.theme) root.dataset.theme = localStorage.theme;

  addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    root.dataset.theme = (root.dataset.theme ?? system()) === "dark" ? "light" : "dark";
    // Switching back to the system's theme means following it again.
    if (root.dataset.theme === system()) localStorage.removeItem("theme");
    else localStorage.theme = root.dataset.theme;
  });
}
