/**
 * Enforces `maxUsd` on concurrent requests. Each reserves its maximum cost first, and one is always admitted if no
 * other is in flight, so the limit is exceeded by at most one request.
 */
export class Budget {
  /** Set once a request was refused. */
  isExhausted = false;
  #reservedUsd = 0;
  #reservationCount = 0;
  readonly #waiters: { usd: number; resolve(isGranted: boolean): void }[] = [];

  constructor(
    readonly maxUsd: number,
    public spentUsd: number,
  ) {}

  /** Resolves to false if the limit is reached. Otherwise call `release` with the same `usd` afterwards. */
  reserve(usd: number): Promise<boolean> {
    return new Promise((resolve) => {
      this.#waiters.push({ usd, resolve });
      this.#admitWaiters();
    });
  }

  release(reservedUsd: number, spentUsd: number): void {
    this.#reservationCount--;
    this.#reservedUsd -= reservedUsd;
    this.spentUsd += spentUsd;
    this.#admitWaiters();
  }

  #admitWaiters(): void {
    while (this.#waiters[0]) {
      const { usd, resolve } = this.#waiters[0];
      const isGranted = this.spentUsd < this.maxUsd;
      if (isGranted && this.#reservationCount > 0 && this.spentUsd + this.#reservedUsd + usd > this.maxUsd) return;
      this.#waiters.shift();
      if (isGranted) {
        this.#reservationCount++;
        this.#reservedUsd += usd;
      } else this.isExhausted = true;
      resolve(isGranted);
    }
  }
}
