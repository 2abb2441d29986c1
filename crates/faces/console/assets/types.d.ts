// The API's bodies, as far as the console reads them. docs/openapi.json has them whole.

type Delivery = "steer" | "queue";

interface Agent {
  id: string;
  title: string;
  repository?: string;
  model?: string;
  status: "starting" | "running" | "completed" | "failed" | "cancelled";
  failure?: { reason: string; message: string };
  retired: boolean;
  turnId?: string;
  usage: {
    promptTokens: number;
    completionTokens: number;
    totalTokens: number;
    cachedTokens: number;
    costUsd?: number;
  };
  context?: { tokens: number; limit?: number };
  /** It waits for the answer, which is any message. */
  question?: { text: string; choices?: string[] };
  /** How many missed messages Resume will send: the newest ones. */
  resumable?: number;
  createdAt: number;
  updatedAt: number;
  uploadedFrom?: string;
  attention?: "question" | "failure" | "unseen";
  changes?: { files: number; added: number; removed: number };
  delivered?: "applied" | "pushed";
  archived?: boolean;
  /** The newest one's number. */
  checkpoint?: number;
  forkOf?: { id: string; checkpoint: number };
  attempt?: { group: string; number: number; of: number };
  check?: { command: string; passed?: boolean };
  steps?: number;
}

interface Checkpoint {
  number: number;
  label: string;
  kind:
    "start" | "step" | "turn-end" | "outside" | "before-rewind" | "before-fork" | "before-sync" | "sync" | "recovered";
  changedFiles: number;
  createdAt: number;
  /** The conversation's last row then, and how many parts it had. */
  rowId?: string;
  parts?: number;
  leftOutBytes?: number;
  /** The checkpoint that its files followed. */
  parent?: number;
  inConversation: boolean;
}

interface Row {
  id: string;
  role: "user" | "assistant";
  metadata: {
    position?: number;
    turnId?: string;
    delivery?: Delivery;
    fate?: "withdrawn" | "missed" | "rewound";
    checkpoint?: number;
    clientKey?: string;
  };
  parts: Part[];
}

interface Attachment {
  id: string;
  filename: string;
  mediaType: string;
  bytes: number;
  /** Only a picture has it. */
  scaled?: object;
}

/** What a user's message holds. */
interface Content {
  text: string;
  attachments: Attachment[];
}

/** A part of the type `file` is an attachment. */
interface Part extends Partial<Attachment> {
  type: string;
  state?: string;
  text?: string;
  data?: { kind: string; message: string };
  toolCallId?: string;
  input?: any;
  output?: { exitCode?: number; text: string; milliseconds?: number; pictures?: string[] };
  /** While a command runs: the end of what it has printed. */
  progress?: string;
  errorText?: string;
}

interface PullRequest {
  number: number;
  url: string;
  title: string;
  state: string;
  draft: boolean;
  branch: string;
  base: string;
}

interface Pushed {
  commit: string;
  commits: number;
  mergedCommits: number;
  forced: boolean;
}

/** A panel beside the transcript. */
interface Pane {
  element: HTMLElement;
  /** Says that the files may have changed, and gives the agent if it has changed too. */
  refresh: (agent?: Agent) => void;
}

/** What an element may hold. Strings become text, never HTML. */
type Child = Node | string | false | null | undefined;
