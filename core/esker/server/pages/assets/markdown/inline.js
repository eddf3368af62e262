// Markdown within a block, as nodes. A link leads only to the web or to mail, and an image is
// never loaded: its address could carry the conversation away.

import { el } from "../common/dom.js";

const MOST_OPEN = 24;
const LONGEST_RUN = 6;

const PIECE = new RegExp(
  [
    String.raw`(?<formula>\\\(.{1,2000}?\\\)|\\\[.{1,2000}?\\\]|\$\$.{1,2000}?\$\$|\$(?![\s\d])[^$\n\x60]{1,400}(?<!\s)\$(?!\w))`,
    String.raw`\\(?<escaped>[!-\/:-@[-\x60{-~\n])`,
    String.raw`(?<ticks>\x60+)`,
    String.raw`<(?<angled>(?:https?:\/\/|mailto:)[^\s<>]{1,2000})>`,
    String.raw`(?<bare>\bhttps?:\/\/[^\s<>[\]\x60]{1,2000})`,
    String.raw`(?<run>\*+|_+|~~+)`,
    String.raw`(?<opening>!?\[)`,
    String.raw`(?<closing>\])`,
    String.raw`\n`,
  ].join("|"),
  "g",
);
const TARGET = /\(<?((?:[^\s()<>]|\([^\s()]{0,200}\)){0,2000})>?(?: +"[^"\n]{0,200}")?\)/y;
const PUNCTUATION = /[\p{P}\p{S}]/u;

export function inlineNodes(text) {
  return new Reader(text).read();
}

class Reader {
  at = 0;
  nodes = [];
  /** Marks that may yet be closed, each with the index of its text in `nodes`. */
  open = [];

  constructor(text) {
    this.text = text;
    this.lastTarget = text.lastIndexOf("](");
  }

  read() {
    for (;;) {
      PIECE.lastIndex = this.at;
      const match = PIECE.exec(this.text);
      this.nodes.push(this.text.slice(this.at, match?.index));
      if (!match) return this.nodes;
      this.at = PIECE.lastIndex;
      this.take(match.groups);
    }
  }

  take({ formula, escaped, ticks, angled, bare, run, opening, closing }) {
    if (formula) this.nodes.push(formula);
    else if (escaped && escaped !== "\n") this.nodes.push(escaped);
    else if (ticks) this.code(ticks);
    else if (angled) this.nodes.push(link(angled, [angled]) ?? angled);
    else if (bare) this.address(bare);
    else if (run) this.emphasis(run);
    else if (opening) this.push({ mark: "[" }, opening);
    else if (closing) this.closeLink();
    else this.nodes.push(el("br"));
  }

  push(opener, text) {
    this.open = [...this.open.slice(1 - MOST_OPEN), { ...opener, index: this.nodes.length }];
    this.nodes.push(text);
  }

  code(ticks) {
    const closing = new RegExp(`(?<!\`)\`{${ticks.length}}(?!\`)`, "g");
    closing.lastIndex = this.at;
    const end = closing.exec(this.text);
    if (!end) return this.nodes.push(ticks);
    const code = this.text.slice(this.at, end.index).replaceAll("\n", " ");
    const isPadded = code.trim() && code.startsWith(" ") && code.endsWith(" ");
    this.nodes.push(el("code", {}, isPadded ? code.slice(1, -1) : code));
    this.at = closing.lastIndex;
  }

  /** What ends a sentence or a bracket is not part of it. */
  address(bare) {
    const trailing = bare.includes("(") ? ".,:;!?*_~'\"" : ".,:;!?*_~'\")";
    let address = bare;
    while (trailing.includes(address.at(-1))) address = address.slice(0, -1);
    this.at -= bare.length - address.length;
    this.nodes.push((this.labelStart() < 0 && link(address, [address])) || address);
  }

  closeLink() {
    const place = this.open.findLastIndex(({ mark }) => mark === "[");
    if (place < 0) return this.nodes.push("]");
    const [{ index }] = this.open.splice(place, 1);
    TARGET.lastIndex = this.at;
    const address = TARGET.exec(this.text)?.[1];
    const label = this.nodes.slice(index + 1).filter(Boolean);
    const node = address && link(address, label.length ? label : [address]);
    if (!node) return this.nodes.push("]");
    this.nodes.splice(index, Infinity, node);
    this.open = this.open.slice(0, place).filter(({ mark }) => mark !== "[");
    this.at = TARGET.lastIndex;
  }

  emphasis(run) {
    if (run.length > LONGEST_RUN) return this.nodes.push(run);
    const [before, after] = [this.text[this.at - run.length - 1], this.text[this.at]];
    const mark = run[0];
    let [opens, closes] = [touches(after, before), touches(before, after)];
    if (mark === "_" && opens && closes) {
      [opens, closes] = [PUNCTUATION.test(before), PUNCTUATION.test(after)]; // not within a word
    }
    const mine = { mark, length: run.length, isBoth: opens && closes };
    let left = run.length;
    while (closes && left) {
      const place = this.open.findLastIndex((opener) => arePair(opener, mine));
      if (place < 0 || place < this.labelStart()) break;
      left -= this.wrap(place, left);
    }
    if (left && opens) this.push(mine, mark.repeat(left));
    else this.nodes.push(mark.repeat(left));
  }

  /** The place in `open` of the link that this may be the label of, or -1. */
  labelStart() {
    return this.at > this.lastTarget ? -1 : this.open.findLastIndex(({ mark }) => mark === "[");
  }

  /** Says how many marks it used. */
  wrap(place, most) {
    const { mark, index } = this.open[place];
    const used = Math.min(2, most, this.nodes[index].length);
    const tag = mark === "~" ? "s" : used === 2 ? "strong" : "em";
    this.nodes.push(el(tag, {}, this.nodes.splice(index + 1)));
    this.nodes[index] = this.nodes[index].slice(used);
    this.open.length = this.nodes[index] ? place + 1 : place;
    return used;
  }
}

/** CommonMark's flanking: whether a run of marks holds on to the character `inner`. */
function touches(inner = " ", outer = " ") {
  const isApart = /\s/.test(outer) || PUNCTUATION.test(outer) || outer >= "\u2e80"; // or CJK
  return !/\s/.test(inner) && (!PUNCTUATION.test(inner) || isApart);
}

/** CommonMark's rule of three, by which `*a**b**c*` nests. */
function arePair(opener, closer) {
  const clash = (opener.length + closer.length) % 3 === 0 && closer.length % 3 !== 0;
  return opener.mark === closer.mark && !(clash && (opener.isBoth || closer.isBoth));
}

function link(address, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return null;
  const properties = { href: address, title: address, target: "_blank", rel: "noreferrer" };
  return el("a", properties, label);
}
