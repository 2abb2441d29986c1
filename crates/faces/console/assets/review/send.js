// The bar under the diff that counts the comments, and sends them to the agent as one message.

import { fitMessage } from "../server/attachments.js";
import { send } from "../server/outbox.js";
import { button, describeError, fill, h, toast } from "../ui/dom.js";
import { count, isActive } from "../ui/format.js";
import { wordsOf } from "./comments.js";
import { reviewMessage } from "./message.js";

/**
 * @typedef {object} Review
 * @property {() => boolean} hasFiles
 * @property {() => import("./message.js").Positioned[]} positioned
 * @property {(comment: import("./comments.js").LineComment) => unknown} reveal
 * @property {() => void} onSent
 */

/** @param {string} id the agent's @param {import("./comments.js").Comments} comments @param {Review} review */
export function sendBar(id, comments, review) {
  /** @type {Agent | undefined} */
  let agent;
  let isSending = false;
  let visits = 0;
  const written = () => comments.list().filter(wordsOf);
  const failure = h("p", { class: "error-text", role: "alert" });

  /** The comments stay until the outbox has stored their message. @param {Delivery} delivery */
  const submit = async (delivery) => {
    if (isSending) return;
    isSending = true;
    fill(failure);
    try {
      const positioned = review.positioned();
      send(id, await fitMessage({ text: reviewMessage(positioned), attachments: [] }, agent?.model), delivery);
      comments.dropSent(positioned.map(({ comment }) => comment));
      toast(`Sending ${count(positioned.length, "comment")} as one message.`);
      review.onSent();
    } catch (error) {
      fill(failure, `Not sent. ${describeError(error)}`);
    }
    isSending = false;
  };

  const visit = () => review.reveal(written()[visits++ % written().length]);
  const next = button("", visit, { icon: "comment", look: "quiet", title: "Go to the next comment" });
  const undo = button("Undo the removal", () => comments.removed && restore(comments.removed), { look: "quiet" });
  const restore = (/** @type {import("./comments.js").LineComment} */ comment) => {
    comments.put(comment);
    return review.reveal(comment);
  };
  const queue = button("Queue comments", () => submit("queue"), { title: "They wait for the end of this turn" });
  const steer = button("Send comments", () => submit("steer"), { look: "primary" });
  const hint = h("small", {}, "Press a line's number to comment on it.");
  const actions = h("div", { class: "actions" }, queue, steer);
  const element = h("div", { class: "send-bar" }, failure, hint, next, undo, actions);

  /** @param {Agent} [latest] */
  const show = (latest) => {
    agent = latest ?? agent;
    const number = written().length;
    fill(/** @type {Element} */ (next.lastElementChild), count(number, "comment"));
    hint.hidden = number > 0 || !!comments.removed || !!agent?.retired || !review.hasFiles();
    element.hidden = hint.hidden && !number && !comments.removed;
    if (!number) fill(failure);
    next.hidden = !number;
    undo.hidden = !comments.removed;
    steer.hidden = !number || !!agent?.retired;
    queue.hidden = steer.hidden || !agent || !isActive(agent);
  };
  show();
  return { element, show };
}
