"""Checks that the generated Python client loses nothing of real answers, and that the server reads its queries."""

import json
import os
import sys
from pathlib import Path

from towline_client import AuthenticatedClient, models
from towline_client.api.default import get_diffstat, list_agents

answers = json.loads(Path(sys.argv[1]).read_text())
for name, answer in answers.items():
    assert getattr(models, name).from_dict(answer).to_dict() == answer, name

parts = {type(part).__name__ for row in models.Page.from_dict(answers["Page"]).messages for part in row.parts}
assert parts == {"StepStartPart", "TextPart", "ReasoningPart", "FilePart", "DataNoticePart", "ToolPart"}, parts

client = AuthenticatedClient(os.environ["TOWLINE_URL"], os.environ["TOWLINE_TOKEN"])
listed = list_agents.sync(client=client, status=[models.Status.FAILED, models.Status.RUNNING], attention=True)
assert isinstance(listed, models.AgentList), listed
[failed] = listed.agents
assert failed.status is models.Status.FAILED and failed.attention is models.Attention.FAILURE, failed

diffstat = get_diffstat.sync(failed.id, client=client, path=["a", "c"])
assert isinstance(diffstat, models.Diffstat), diffstat
assert [file.path for file in diffstat.files] == ["a", "c"], diffstat
