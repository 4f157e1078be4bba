"""The `model` and `sampling` sections."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, field_validator, model_validator

from rollbook.schemas.section import Count, Section, known_or_code


class ModelConfig(Section):
    name: Annotated[str, StringConstraints(min_length=1)]
    backend: str = "torch"
    tokenizer: str | None = None
    context_window: Count | None = None
    thinking: bool | None = None
    template_options: dict[str, JsonValue] = {}
    urls: list[Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]] = []
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"

    @field_validator("backend")
    @classmethod
    def _names_a_backend(cls, backend: str) -> str:
        return known_or_code(backend, ("torch", "vllm"), "module:Class")

    @model_validator(mode="after")
    def _urls_fit_the_backend(self) -> Self:
        if self.backend == "vllm" and not self.urls:
            raise ValueError("the vllm back end needs `urls`, such as [http://127.0.0.1:8000]")
        return self

    def recorded(self) -> dict[str, object]:
        """What a run keeps of it: no path, address or secret."""
        return self.model_dump(mode="json", exclude={"urls", "device"})


class Sampling(Section):
    temperature: Annotated[float, Field(ge=0)] = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: Count | None = None
    max_tokens: Count = 512
