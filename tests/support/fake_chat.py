"""A `Chat` that says what it is told to, and keeps what it was asked."""

import asyncio

from rollbook.engine.gateway.conversation import Answer, Message


def answer(content="hello", reasoning="", calls=(), finish="stop", stop=None, id="a0"):
    return Answer(id, Message("assistant", content, reasoning, tuple(calls)), tuple(calls), finish, stop, 11, 5)


class FakeChat:
    model_name = "org/model"
    context_window = 512

    def __init__(self):
        self.script = []  # answers, and errors to raise; after them it says hello
        self.questions = []
        self.refusals = []
        self.asked, self.cancelled, self.released = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.released.set()

    @property
    def messages(self):
        return list(self.questions[-1].messages)

    async def chat(self, question):
        self.questions.append(question)
        self.asked.set()
        try:
            await self.released.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        said = self.script.pop(0) if self.script else answer(id=f"n{len(self.questions)}")
        if isinstance(said, Exception):
            raise said
        return said

    async def count_tokens(self, question):
        self.questions.append(question)
        return 7 * len(question.messages)

    def note_refusal(self, message):
        self.refusals.append(message)
