import type { Kysely } from 'kysely';
import type { FailureStatus } from '../protocol/failures/occurrences.js';
import type { EntryType } from '../protocol/journal/entries.js';
import type { WaitReason } from '../protocol/journal/state.js';
import type { ErrorKind, Status } from '../protocol/outcome.js';
import type { ModelUsage } from '../protocol/usage.js';

// Times are milliseconds since 1970. JSON is stored as text, because `jsonb` reorders keys and rejects NUL.
export interface Tables {
  longturn_meta: { name: string; value: string };
  longturn_conversations: {
    id: string;
    uuid: string;
    agent: string;
    task_queue: string;
    context: string;
    /** The conversation's `options`, as JSON. */
    settings: string;
    parent: string | null;
    state: string;
    /** `CommitIds`, as JSON. Null until the first commit with entries in format 2. */
    commit_ids: string | null;
    status: Status;
    error_kind: ErrorKind | null;
    /** The `seq` and time of the last entry whose wake signal may not have been sent. Null once it is sent. */
    unread_seq: number | null;
    unread_at: number | null;
    /** When to next check that an unfinished turn still has a workflow run. */
    check_at: number | null;
    created_at: number;
    updated_at: number;
  };
  longturn_entries: {
    conversation: string;
    seq: number;
    type: EntryType;
    turn: number;
    step: number;
    at: number;
    /** The id of the tool call or message that the entry refers to. */
    ref: string | null;
    /** The entry's other fields except `content`, as unencrypted JSON. */
    facts: string;
    /** The conversation uuid and `seq` of the entry that holds this entry's content, if it is shared. */
    origin: string | null;
    origin_seq: number | null;
    content: string | null;
    /** Null if the entry is inherited by a fork, or was written in format 1. */
    commit_id: string | null;
    /** `at` if the entry is a person's decision or a timeout, which indexes it for listing across conversations. */
    decided_at: number | null;
    /** The entry's `usageByModel`, as JSON. A trigger copies it to `longturn_usage`. */
    usage_by_model: string | null;
  };
  /** One row for each model of each billed request. The rows hold no content, and outlive their conversation. */
  longturn_usage: ModelUsage & { conversation: string; at: number; agent: string };
  /** A digest of each top-level field of a conversation's context, to filter by. */
  longturn_labels: { label: string; conversation: string; created_at: number };
  /** The waiting tool calls, indexed for listing across conversations. */
  longturn_waits: {
    conversation: string;
    seq: number;
    reason: WaitReason;
    tool: string;
    since: number;
    deadline: number | null;
    /** The roles that may decide it now or after its escalation, as JSON. Null if anyone may. */
    roles: string | null;
  };
  /** The latest progress value and checkpoint of each open call that has one. `seq` is the call's `runState`. */
  longturn_run_states: {
    conversation: string;
    seq: number;
    /** The start time of the last attempt that wrote the row. An earlier attempt's writes are ignored. */
    attempt: number;
    progress_at: number | null;
    progress: string | null;
    checkpoint: string | null;
  };
  /** Each tool error and each turn that failed or stopped, indexed by its cause. */
  longturn_failures: {
    conversation: string;
    group_id: string;
    /** The entry that reports the failure, and the entry that holds its cause. */
    seq: number;
    cause_seq: number;
    call: string | null;
    step: number;
    at: number;
    /** The time of the conversation's previous failure in this group, or -1. */
    previous_at: number;
    build: string | null;
    status: FailureStatus;
    /** The conversation's `created_at`, which is in the key of each index that filters conversations. */
    created_at: number;
  };
  /** The groups that have a failure, so that `onEvent` is told of each only once. */
  longturn_failure_groups: { id: string };
  /** The conversations with failures from before `longturn_failures` existed, until they are indexed. */
  longturn_failure_backlog: { conversation: string };
  /** Notifications that are yet to be delivered: of an entry to `onEvent`, or of a turn's end to a workflow. */
  longturn_outbox: {
    conversation: string;
    seq: number;
    /** The id of a workflow that waits in `runAgent`, or for `onEvent`, '' or `NEW_GROUP_NOTICE`. */
    workflow: string;
    task_queue: string;
    agent: string;
    due_at: number;
    attempts: number;
  };
  /** What a conversation's next request reserves from each ancestor and budget (`payer`). It waits until `granted`. */
  longturn_reservations: {
    conversation: string;
    payer: string;
    usd: number;
    tokens: number;
    granted: 0 | 1;
    is_batch: 0 | 1;
    queued_at: number;
  };
  /** The spending of each tenant's budget in its current period. It outlives the conversations that spent it. */
  longturn_budgets: {
    payer: string;
    period_start: number;
    spent: number;
    /** The highest `usd` whose warning was recorded in this period. */
    warned_usd: number;
    max_request_usd: number;
    /** A running total of its granted reservations, which was last recomputed from their rows at `counted_at`. */
    reserved: number;
    reservation_count: number;
    counted_at: number;
  };
  /** The tags of deleted conversations, which distinguish a deletion from data loss after a restore. */
  longturn_tombstones: { tag: string; deleted_at: number; uuid: string | null };
  longturn_heartbeats: {
    id: string;
    task_queue: string;
    agents: string;
    /** The tool keys and the definition of each agent, by agent name. A worker of format 1 records neither. */
    tools: string;
    definitions: string | null;
    started_at: number;
    seen_at: number;
  };
  longturn_definitions: { task_queue: string; name: string; definition: string; hooked_until: number };
  /** Model requests that are queued for the batch collector or in flight. The rows hold no content. */
  longturn_batch_requests: {
    conversation: string;
    revision: number;
    task_queue: string;
    agent: string;
    job: string | null;
    /** The batch id, `direct` if the conversation may send the request itself, or null while it is queued. */
    batch: string | null;
    due_at: number;
    /** `attempts` counts errored or expired results. `refusals` counts failures of its whole batch. */
    attempts: number;
    refusals: number;
    /** The USD reserved for it from its job's budget. */
    reserved: number;
    /** The id of a batch whose results could not be fetched. A retry of the turn refetches them instead of resending. */
    unread_batch: string | null;
    /** The conversation's `options.budgets` as JSON, which pay for the reply even if the conversation is deleted. */
    budgets: string | null;
  };
  /** Message Batches, from before the create request until their results are committed. */
  longturn_batches: {
    id: string;
    task_queue: string;
    /** The headers that its requests share. */
    route: string;
    /** The encoded context from which the worker's `anthropic` function returns the batch's client. */
    context: string | null;
    size: number;
    remote_id: string | null;
    sent_at: number | null;
    /** When the response to its create request was found to be lost, so that the batch may or may not exist. */
    doubted_at: number | null;
    cancelled_at: number | null;
  };
  /** The settings and budget of each batch job. A job runs one conversation per row of an input file. */
  longturn_jobs: {
    id: string;
    /** A digest of the agent definition that the job started with. */
    definition: string;
    direct: number;
    cancelled: number;
    max_usd: number | null;
    spent: number;
    reserved: number;
    in_flight: number;
    /** The highest cost of a single request so far, in USD. */
    dearest: number;
    due_at: number;
  };
  /** `changes` is relative to the conversation's previous snapshot. With a whole `manifest`, it needs no `parent`. */
  longturn_file_snapshots: { id: string; parent: string | null; manifest: string | null; changes: string };
  longturn_file_packs: {
    id: string;
    snapshot: string;
    /** The uuid of the conversation that uploaded it. */
    conversation: string;
    /** The bucket and prefix that hold its data, or null if `longturn_file_content` does. */
    location: string | null;
    /** Null from the commit of its snapshot until the deletion of that snapshot. */
    expires_at: number | null;
  };
  longturn_file_content: { id: string; data: Buffer };
  longturn_tool_storage: { scope: string; digest: string; name: string; bytes: number; text: string };
}

/** The `due_at` of a suspended row, which only another write makes due. */
export const NEVER_DUE_AT = Number.MAX_SAFE_INTEGER;

export type Db = Kysely<Tables>;
