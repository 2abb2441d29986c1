"""Has an agent write a script, tries the script, and prints it. docs/guides/ci.md says how to run this."""

import os
import sys
from io import BytesIO
from typing import TypeVar

from towline_client import AuthenticatedClient
from towline_client.api.default import erase_agent, exec_command, get_result, read_file, start_agent, write_file
from towline_client.models import CoderSettings, ExecRequest, Refusal, Start, Status
from towline_client.types import File

T = TypeVar("T")


def ok(answer: T | Refusal | None) -> T:
    """The answer of a route that has one."""
    check(answer)
    assert answer is not None and not isinstance(answer, Refusal)
    return answer


def check(answer: object) -> None:
    if isinstance(answer, Refusal):
        sys.exit(f"{answer.error}: {answer.message}")


def main() -> None:
    url, token = os.environ["TOWLINE_URL"], os.environ["TOWLINE_TOKEN"]
    client = AuthenticatedClient(url, token, raise_on_unexpected_status=True)
    start = Start(
        task="Write count.sh, which prints the number of words in its standard input.",
        agent=CoderSettings(instructions="Use only POSIX sh.", max_steps=20, unattended=True),
    )
    agent = ok(start_agent.sync(client=client, body=start)).agent
    try:
        while agent.status in (Status.STARTING, Status.RUNNING):
            result = ok(get_result.sync(agent.id, client=client, wait=60))
            agent = result.agent
        if agent.status != Status.COMPLETED:
            sys.exit(f"The agent is {agent.status}: {agent.failure.message if agent.failure else 'it was stopped'}")
        print(result.answer or "")

        check(write_file.sync(agent.id, client=client, path="words.txt", body=File(BytesIO(b"one two three\n"))))
        ran = ok(exec_command.sync(agent.id, client=client, body=ExecRequest("sh count.sh < words.txt")))
        if ran.exit_code != 0:
            sys.exit(f"count.sh failed: {ran.stderr}")
        print(f"It counts {ran.stdout.strip()} words.")
        print(ok(read_file.sync(agent.id, client=client, path="count.sh")).payload.read().decode(), end="")
    finally:
        check(erase_agent.sync(agent.id, client=client))


if __name__ == "__main__":
    main()
