// Removes the stored drafts and selections on sign-out, since a draft may hold a model's code.
document.addEventListener("submit", ({ target }) => {
  if (!(target instanceof Element && target.id === "sign-out")) return;
  for (const storage of [localStorage, sessionStorage]) {
    for (const key of Object.keys(storage)) if (key.startsWith("abcboard:")) storage.removeItem(key);
  }
});
