// Requests to the server. Changes wait in order until it has answered them.

export class Refusal extends Error {}

export async function ask(path, body) {
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, options);
  if (response.status === 400) throw new Refusal((await response.json()).error);
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

export class Outbox {
  waiting = [];
  isStuck = false;

  // `answered` gets the picture as the server has it, or a refusal.
  constructor(answered, stuck) {
    Object.assign(this, { answered, stuck });
    addEventListener("beforeunload", (event) => this.waiting.length && event.preventDefault());
  }

  send(path, body) {
    if (this.waiting.push([path, body]) === 1) this.#deliver();
  }

  async #deliver() {
    while (this.waiting.length) {
      const answer = await ask(...this.waiting[0]).catch((error) => error);
      this.isStuck = answer instanceof Error && !(answer instanceof Refusal);
      if (this.isStuck) {
        this.stuck();
        await new Promise((resume) => setTimeout(resume, 1000));
      } else {
        this.waiting.shift();
        this.answered(answer);
      }
    }
  }
}
