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
  usage: { promptTokens: number; completionTokens: number; totalTokens: number };
  createdAt: number;
}

interface Row {
  id: string;
  role: "user" | "assistant";
  metadata: { position?: number; delivery?: Delivery; fate?: "withdrawn" | "missed" };
  parts: Part[];
}

interface Part {
  type: string;
  state?: string;
  text?: string;
  data?: { kind: string; message: string };
  toolCallId?: string;
  input?: any;
  output?: { exitCode?: number; text: string; milliseconds?: number };
  errorText?: string;
}

interface PullRequest {
  number: number;
  url: string;
  title: string;
  state: string;
  branch: string;
  base: string;
}

/** What an element may hold. Strings become text, never HTML. */
type Child = Node | string | false | null | undefined;
