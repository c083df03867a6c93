import type { BetaMessage } from '@anthropic-ai/sdk/resources/beta';
import type { ModelResponse } from '../../activities/model/outcome.js';
import type { LocalConversation } from '../local/conversation.js';

/** Suspends each model request until the driver answers it, so that input can be committed while it is in flight. */
export class ReplayModel {
  #respond?: (response: ModelResponse | undefined) => void;
  #onRequest?: () => void;
  #activity?: Promise<unknown>;

  readonly wrapModelRequest = (): Promise<ModelResponse | undefined> =>
    new Promise((resolve) => {
      this.#respond = resolve;
      this.#onRequest?.();
    });

  get hasRequestInFlight(): boolean {
    return this.#respond !== undefined;
  }

  /** Runs the model activity until it sends a request or returns. */
  runActivity(conversation: LocalConversation): Promise<unknown> {
    return new Promise<unknown>((resolve, reject) => {
      this.#onRequest = () => resolve(undefined);
      this.#activity = conversation.runModelActivity();
      this.#activity.then(resolve, reject);
    });
  }

  /** Answers the request in flight, and waits for the commit. */
  sendReply(message: BetaMessage): Promise<void> {
    return this.#finishRequest({ message, attempt: 'replay', startedAt: 0 });
  }

  /** Ends the request in flight, if any, with no reply. */
  abortRequest(): Promise<void> {
    return this.#finishRequest(undefined);
  }

  async #finishRequest(response: ModelResponse | undefined): Promise<void> {
    const respond = this.#respond;
    if (!respond) return;
    this.#respond = undefined;
    respond(response);
    await this.#activity;
  }
}
