"""An episode's calls to another model. Each is a step, and one that an earlier attempt finished is not made again."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from rollbook.engine.other_models.client import Chat, ChatClient
from rollbook.engine.pinning.task_claims import messages_of
from rollbook.engine.scope import Playing
from rollbook.schemas.events import OtherCall, Task
from rollbook.schemas.identity import short_hash
from rollbook.schemas.sections.blanks import filled, has_blanks


@dataclass(frozen=True)
class Party:
    client: ChatClient
    role: Literal["user", "judge"]

    async def ask(self, playing: Playing, name: object, messages: Chat, new: int) -> OtherCall:
        """`name` tells it from the episode's other calls, and the last `new` messages are recorded.

        Raises CallFailed.
        """
        journal, call_id = playing.journal, f"{self.role}:{name}"
        request_hash = short_hash(json.dumps([self.client.settings.recorded(), messages], sort_keys=True))
        if (earlier := journal.recording.other_calls.get(call_id)) and earlier[0].request_hash == request_hash:
            await journal.record_again(*earlier)
            return earlier[0]
        async with journal.oversight.sampling():
            said = await self.client.complete(messages, seed=int(short_hash(playing.seed, call_id), 16) % 2**31)
            call = OtherCall(
                role=self.role,
                model=self.client.key,
                call_id=call_id,
                request_hash=request_hash,
                messages_json=json.dumps(messages[-new:], ensure_ascii=False),
                **asdict(said),
            )
            await journal.record(call)
        return call


def spoken(call: OtherCall) -> str:
    """Without its thinking, which a server that has no parser for it leaves in the text."""
    text = call.text.rpartition("</think>")[2].strip()
    return "" if text.startswith("<think>") else text


def filled_for(task: Task, template: str) -> str:
    """Raises InputError."""
    if not has_blanks(template):
        return template
    answer = json.loads(task.answer_json or "null")
    return filled(template, messages_of(task)[-1].content, answer, json.loads(task.metadata_json))
