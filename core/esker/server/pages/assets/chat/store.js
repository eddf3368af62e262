// Keeps the chats in the browser's database, where several tabs may be at work.

import { check, newId } from "./chats.js";

const otherTabs = new BroadcastChannel("esker.chats");
/** Of each chat object, when it was last read or written. */
const revisions = new WeakMap();

const database = new Promise((resolve, reject) => {
  const request = indexedDB.open("esker", 1);
  request.onupgradeneeded = () => {
    for (const name of ["chats", "titles"])
      request.result.createObjectStore(name, { keyPath: "id" });
  };
  request.onsuccess = () => {
    request.result.onversionchange = () => request.result.close();
    resolve(request.result);
  };
  request.onerror = () => reject(request.error);
  setTimeout(() => reject(new Error("The browser's storage does not answer.")), 30_000);
});

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function transact(mode, work) {
  const transaction = (await database).transaction(["chats", "titles"], mode);
  const ended = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const stores = [transaction.objectStore("chats"), transaction.objectStore("titles")];
  const [result] = await Promise.all([work(...stores), ended]);
  return result;
}

export function onChangeElsewhere(listener) {
  otherTabs.onmessage = ({ data: id }) => listener(id);
}

/** The latest first. */
export async function titles() {
  const all = await transact("readonly", (_, titles) => resultOf(titles.getAll()));
  return all.sort((one, other) => other.updated - one.updated);
}

export function everyChat() {
  return transact("readonly", (chats) => resultOf(chats.getAll()));
}

export async function load(id) {
  const [chat, entry] = await transact("readonly", (...stores) =>
    Promise.all(stores.map((store) => resultOf(store.get(id)))),
  );
  if (!chat) return null;
  revisions.set(check(chat), entry.revision);
  return chat;
}

let lastChange = null;

function inTurn(change) {
  lastChange ??= Promise.resolve(void navigator.storage?.persist?.()); // or it may be evicted
  return (lastChange = lastChange.catch(() => {}).then(change));
}

/** If another tab has added to the chat meanwhile, this one goes on as a copy with a new id. */
export function save(chat, { tellsOtherTabs = true } = {}) {
  return inTurn(async () => {
    const revision = newId();
    await transact("readwrite", async (chats, titles) => {
      const stored = await resultOf(titles.get(chat.id));
      if (stored && stored.revision !== revisions.get(chat)) {
        Object.assign(chat, { id: newId(), title: `${chat.title} (copy)` });
      } else if (stored) {
        chat.title = stored.title;
      }
      chats.put(chat);
      titles.put({ id: chat.id, title: chat.title, updated: chat.updated, revision });
    });
    revisions.set(chat, revision);
    if (tellsOtherTabs) otherTabs.postMessage(chat.id);
  });
}

/** For the title or the leaf, which do not clash with a reply that another tab is writing. */
export function amend(id, fields) {
  return inTurn(async () => {
    await transact("readwrite", async (chats, titles) => {
      const [chat, entry] = await Promise.all([chats, titles].map((s) => resultOf(s.get(id))));
      if (!chat || fields.leaf >= chat.messages.length) return; // a save may have failed
      chats.put(Object.assign(chat, fields));
      titles.put({ ...entry, title: chat.title });
    });
    otherTabs.postMessage(id);
  });
}

export function remove(id) {
  return inTurn(async () => {
    await transact("readwrite", (...stores) => stores.forEach((store) => store.delete(id)));
    otherTabs.postMessage(id);
  });
}
